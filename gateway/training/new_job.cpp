// Creates a fine-tuning job. Its files pass through one chunk at a time, and it starts only once every line
// has been read, so a bad line refuses the call.
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "gateway/api/json_text.h"
#include "gateway/api/query.h"
#include "gateway/jobs/client.h"
#include "gateway/jobs/lines.h"
#include "gateway/training/examples.h"
#include "gateway/training/fine_tuning.h"
#include "messages/random_id.h"

namespace lorafleet::gateway {
namespace {

constexpr int kUsualRank = 16;
constexpr double kUsualAlpha = 32;
constexpr double kUsualRate = 4e-4;
constexpr int kUsualEpochs = 3;
constexpr int kUsualBatch = 4;
constexpr int kMostEpochs = 1000;
constexpr int kMostBatch = 1024;
constexpr size_t kMostTargets = 64;
constexpr int64_t kMostValidationTokens = 1 << 22;  // The scheduler holds them all while it scores them.

// OpenAI's clients send "auto" for a default.
Field unless_auto(const Field& settings, std::string_view key) {
  const Field field = settings[key];
  return field.is_string() && field.text() == "auto" ? Field::of(nlohmann::ordered_json::object())[key]
                                                     : field;
}

Field hyperparameters_in(const Field& body) {
  const Field method = body["method"];
  if (method["type"].text().value_or("supervised") != "supervised")
    method["type"].expected(R"("supervised"; Tinker's API has other losses)");
  const Field nested = method["supervised"]["hyperparameters"];
  if (nested.present() && body["hyperparameters"].present())
    nested.refuse("and hyperparameters cannot both be given");
  const Field settings = nested.present() ? nested : body["hyperparameters"];
  for (const std::string& key : settings.keys())
    require_known(key,
                  {"n_epochs", "batch_size", "learning_rate_multiplier", "learning_rate", "lora_rank",
                   "alpha", "targets"},
                  "hyperparameter");
  return settings;
}

model::LoraShape read_shape(const Field& settings) {
  model::LoraShape shape = {settings["lora_rank"].integer(1, model::kMaxTrainedRank).value_or(kUsualRank),
                            static_cast<float>(settings["alpha"].number(0.001, 1e6).value_or(kUsualAlpha))};
  const Field targets = settings["targets"];
  for (size_t i = 0; i < targets.size(kMostTargets); ++i)
    shape.targets.push_back(read_line(targets.item(i), kMaxNameBytes));
  if (!targets.present()) shape.targets = {"attention", "mlp"};
  return shape;
}

messages::RunRecord read_job(const Services& services, const Call& call, const Field& body,
                             const Field& settings) {
  for (const std::string& key : body.keys()) {
    require_known(key,
                  {"model", "training_file", "validation_file", "suffix", "seed", "metadata",
                   "hyperparameters", "method", "activate"},
                  "field");
  }
  messages::RunRecord record =
      new_record(call, messages::random_id("ftjob-"), read_shape(settings), body["seed"].integer(0, INT_MAX));
  const Field multiplier = unless_auto(settings, "learning_rate_multiplier");
  record.metadata = read_metadata(body["metadata"]);
  record.job = {
      .model = read_line(body["model"], kMaxPathBytes),
      .training_file = read_line(body["training_file"], kMaxNameBytes),
      .validation_file =
          body["validation_file"].present() ? read_line(body["validation_file"], kMaxNameBytes) : "",
      .name = body["suffix"].present() ? read_line(body["suffix"], kMaxNameBytes) : record.id,
      .activate = body["activate"].flag().value_or(true),
      .epochs = unless_auto(settings, "n_epochs").integer(1, kMostEpochs).value_or(kUsualEpochs),
      .batch_size = unless_auto(settings, "batch_size").integer(1, kMostBatch).value_or(kUsualBatch),
      .rate = settings["learning_rate"].number(1e-12, 1e6).value_or(kUsualRate) *
              multiplier.number(1e-6, 1e6).value_or(1)};
  if (services.model->without_alias(record.job->name) == services.model->name)
    body["suffix"].refuse("is the base model's name");
  return record;
}

// It is owned by the one callback that it waits for, so it ends when the client or the link does.
class NewJob : public std::enable_shared_from_this<NewJob> {
 public:
  NewJob(const Services& services, KeptCall call, const messages::RunRecord& record)
      : services_(services),
        call_(std::move(call)),
        files_(std::make_shared<JobClient>(services, *call_)),
        id_(record.id),
        job_(*record.job) {}
  NewJob(const NewJob&) = delete;
  NewJob& operator=(const NewJob&) = delete;
  ~NewJob() {  // NOLINT(bugprone-exception-escape): only if memory has run out.
    if (!is_draft_) return;
    const messages::RunCall cancel = {call_->caller.tenant,
                                      messages::RunCommand{messages::RunCommand::Verb::kCancel, id_}};
    services_.link.post([body = encode(cancel)](Relay& relay, Time now) {
      if (relay.linked())
        relay.call(
            messages::ServiceCall{.service = messages::ServiceCall::Service::kTraining, .body = body},
            [](const auto&) {}, now);
    });
  }

  void read_next() {
    files_->ask(
        messages::jobs::ReadContent{validating_ ? job_.validation_file : job_.training_file, position_},
        [self = shared_from_this()](Relay&, const messages::jobs::Answer& answer) {
          self->services_.job_tasks.post(self->call_->caller.tenant, [self, answer] {
            try {
              self->take(answer);
            } catch (const std::exception& error) {
              self->files_->fail(error);
            }
          });
        });
  }

 private:
  const char* param() const { return validating_ ? "validation_file" : "training_file"; }

  void take(const messages::jobs::Answer& chunk) {
    const bool ended = chunk.bytes.empty();
    position_ = chunk.position;
    unread_ += chunk.bytes;
    messages::AddExamples examples{.run = id_, .for_validation = validating_};
    read_lines(ended, examples.sequences);
    if (ended && tokens_ == 0) throw ApiError(400, fmt::format("{} has no example", param()), param());
    if (validating_ && tokens_ > kMostValidationTokens)
      throw ApiError(400,
                     fmt::format("{} has more than the limit of {} tokens", param(), kMostValidationTokens),
                     param());
    examples.last = ended && (validating_ || job_.validation_file.empty());
    if (ended) {
      validating_ = true;
      position_ = line_ = tokens_ = 0;
    }
    ask_training(services_, call_, examples,
                 [self = shared_from_this(), last = examples.last](const messages::RunAnswer& answer) {
                   if (!last) return self->read_next();
                   self->is_draft_ = false;
                   self->call_->exchange->reply(fine_tuning_response(answer));
                 });
  }

  // Lines end with LF, CRLF or CR. A CR at the end of a chunk waits for what follows.
  void read_lines(bool ended, std::vector<messages::TrainingSequence>& sequences) {
    std::string_view rest = unread_;
    while (!rest.empty()) {
      const size_t length = std::min(rest.find_first_of("\r\n"), rest.size());
      if (!ended && length + 1 >= rest.size() && length <= services_.settings.max_body_bytes) break;
      read_example(rest.substr(0, length), sequences);
      rest.remove_prefix(std::min(rest.size(), length + (rest.substr(length).starts_with("\r\n") ? 2 : 1)));
    }
    unread_.erase(0, unread_.size() - rest.size());
  }

  void read_example(std::string_view text, std::vector<messages::TrainingSequence>& sequences) try {
    ++line_;
    if (is_blank(text)) return;
    for (auto& sequence :
         sequences_of(parse_line(text, std::ssize(text), services_.settings), *services_.model)) {
      tokens_ += std::ssize(sequence.tokens);
      sequences.push_back(std::move(sequence));
    }
  } catch (const InputError& error) {
    throw ApiError(400, fmt::format("{}, line {}: {}", param(), line_, error.what()), param());
  }

  const Services& services_;
  KeptCall call_;
  std::shared_ptr<JobClient> files_;
  std::string id_;
  messages::SupervisedJob job_;
  bool is_draft_ = true;
  bool validating_ = false;
  int64_t position_ = 0;  // These four are of the file being read.
  int64_t line_ = 0;
  int64_t tokens_ = 0;
  std::string unread_;
};

}  // namespace

void create_fine_tuning(const Services& services, const Call& call) {
  const Field body = body_of(services, call);
  const Field settings = hyperparameters_in(body);
  const messages::RunRecord record = read_job(services, call, body, settings);
  const KeptCall kept = keep_call(call);
  with_own_version(
      services, kept, record.job->model,
      [&services, kept, record, settings](const std::optional<messages::AdapterVersion>& from) {
        for (const char* key : {"lora_rank", "alpha", "targets"}) {
          if (from && settings[key].present())
            settings[key].refuse("cannot be given for a job that goes on from an adapter");
        }
        if (from && !from->summary.text_files.empty())
          throw ApiError(
              400, "training cannot go on from an adapter that has a tokenizer or a chat template of its own",
              "model");
        const auto job = std::make_shared<NewJob>(services, kept, record);
        ask_training(services, kept,
                     messages::CreateRun{.record = record, .from_digest = from ? from->digest : ""},
                     [job](const messages::RunAnswer&) { job->read_next(); });
      });
}

}  // namespace lorafleet::gateway
