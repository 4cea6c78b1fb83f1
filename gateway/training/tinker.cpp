// Ids hold all that a later call needs, so any gateway can answer it. A future's id is NUMBER:RUN, where
// number 0 is the run's creation. A sampling session's id is a model's name.
#include "gateway/training/tinker.h"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <charconv>
#include <nlohmann/json.hpp>

#include "base/strings/utf8.h"
#include "gateway/api/json_text.h"
#include "gateway/jobs/client.h"
#include "gateway/training/calls.h"
#include "gateway/training/sample_futures.h"
#include "gateway/training/tinker_wire.h"
#include "messages/random_id.h"

namespace lorafleet::gateway {
namespace {

using Members = nlohmann::ordered_json;
using messages::RunAnswer;
using messages::RunCommand;
using messages::RunOperation;

constexpr std::string_view kScheme = "tinker://";
constexpr float kTinkerAlpha = 32;
constexpr size_t kMaxTinkerIdBytes = 100;
constexpr size_t kMaxUserMetadataBytes = 16 << 10;

struct TinkerCall {
  const Services& services;
  KeptCall call;
  Field body;

  void reply(const Members& members) const {
    call->exchange->reply(json_response(members.dump(-1, ' ', false, Members::error_handler_t::replace)));
  }
  // Replies with what `write` makes of the answer.
  void ask(messages::RunCall::Body question, const std::function<Members(const RunAnswer&)>& write) const {
    ask_training(services, call, std::move(question),
                 [own = *this, write](const RunAnswer& answer) { own.reply(write(answer)); });
  }
  std::string run() const { return read_line(body["model_id"], kMaxNameBytes); }
};

// tinker://RUN/KIND/NAME
struct TinkerPath {
  std::string run;
  std::string kind;
  std::string name;

  std::string text() const { return fmt::format("{}{}/{}/{}", kScheme, run, kind, name); }
  std::string catalog_name() const {
    return "tinker/" + replace_all(run, ":", "-") + (name.empty() ? "" : "/" + name);
  }
};

// Nothing for a catalog's name.
std::optional<TinkerPath> path_in(std::string_view text) {
  if (!text.starts_with(kScheme)) return std::nullopt;
  const size_t kind = text.find('/', kScheme.size());
  const size_t name = kind == text.npos ? kind : text.find('/', kind + 1);
  if (name == text.npos)
    throw ApiError(400, fmt::format("{} is not tinker://RUN/KIND/NAME", json_string(clipped(text))));
  return {{std::string(text.substr(kScheme.size(), kind - kScheme.size())),
           std::string(text.substr(kind + 1, name - kind - 1)), std::string(text.substr(name + 1))}};
}

std::string read_checkpoint_name(const Field& field) {
  std::string name = read_line(field, kMaxTinkerIdBytes);
  if (name.find_first_of("/,@:") != std::string::npos)
    field.expected("a name with no slash, comma, @ or colon");
  return name;
}

std::string iso_time(int64_t unix_s) {
  return fmt::format("{:%Y-%m-%dT%H:%M:%S}Z", fmt::gmtime(static_cast<std::time_t>(unix_s)));
}

Members future_of(int64_t number, const std::string& run) {
  return {{"request_id", fmt::format("{}:{}", number, run)}, {"model_id", run}};
}

// ---- Runs

messages::CreateRun new_run(const TinkerCall& own, model::LoraShape shape, std::optional<uint64_t> seed) {
  const std::string id = fmt::format("{}:train:{}", read_checkpoint_name(own.body["session_id"]),
                                     *own.body["model_seq_id"].required().integer(0, INT_MAX));
  messages::CreateRun create{.record = new_record(*own.call, id, std::move(shape), seed)};
  const Field metadata = own.body["user_metadata"];
  if (metadata.present()) create.record.metadata = metadata.json().dump();
  if (create.record.metadata.size() > kMaxUserMetadataBytes)
    metadata.refuse(fmt::format("is over the limit of {} bytes", kMaxUserMetadataBytes));
  if (const Field optimizer = own.body["optimizer_config"]["type"];
      optimizer.present() && !optimizer.text()->starts_with("adam"))
    optimizer.expected("AdamW");
  return create;
}

void create_run(const TinkerCall& own, const messages::CreateRun& create) {
  own.ask(create, [](const RunAnswer& answer) { return future_of(0, answer.runs.at(0).id); });
}

void create_from(const TinkerCall& own, const std::string& model, const messages::CreateRun& create) {
  with_own_version(own.services, own.call, model,
                   [own, create](const std::optional<messages::AdapterVersion>& from) {
                     messages::CreateRun continued = create;
                     if (from) continued.from_digest = from->digest;
                     create_run(own, continued);
                   });
}

void create_model(const TinkerCall& own) {
  const Field config = own.body["lora_config"].required();
  model::LoraShape shape = {*config["rank"].required().integer(1, model::kMaxTrainedRank), kTinkerAlpha};
  for (const auto& [key, target] :
       {std::pair("train_attn", "attention"), {"train_mlp", "mlp"}, {"train_unembed", "head"}}) {
    if (config[key].flag().value_or(true)) shape.targets.emplace_back(target);
  }
  create_from(own, read_line(own.body["base_model"], kMaxPathBytes),
              new_run(own, std::move(shape), config["seed"].bits()));
}

void load_weights(const TinkerCall& own) {
  const std::string text = read_line(own.body["path"], kMaxPathBytes);
  const std::optional<TinkerPath> path = path_in(text);
  messages::CreateRun create = new_run(own, {}, 0);
  create.with_optimizer = own.body["optimizer"].flag().value_or(false);
  if (path && path->kind == "weights") {
    create.from_run = path->run;
    create.from_state = path->name;
    return create_run(own, create);
  }
  if (create.with_optimizer)
    own.body["path"].refuse("has no optimizer state; only what save_state wrote has");
  create_from(own, path ? path->catalog_name() : text, create);
}

void add_operation(const TinkerCall& own, const messages::AddOperation& add) {
  if (add.number < 1) throw ApiError(400, "seq_id must be 1 or more", "seq_id");
  own.ask(add, [number = add.number, run = add.run](const RunAnswer&) { return future_of(number, run); });
}

template <RunOperation (*Read)(const TinkerCall&)>
void add_from_json(const TinkerCall& own) {
  messages::AddOperation add = {own.run(), *own.body["seq_id"].required().integer(1, INT_MAX)};
  try {
    add.operation = Read(own);
  } catch (const InputError& error) {
    add.operation.refusal = error.what();
  }
  add_operation(own, add);
}

RunOperation read_update(const TinkerCall& own) {
  const Field adam = own.body["adam_params"].required();
  const auto number = [&](const char* key, double min, double max, double if_absent) {
    return static_cast<float>(adam[key].number(min, max).value_or(if_absent));
  };
  constexpr double kMostBeta = 0.999999;
  constexpr double kHuge = 1e30;
  return {.kind = RunOperation::Kind::kUpdate,
          .adam = {number("learning_rate", 0, kHuge, 1e-4), number("beta1", 0, kMostBeta, 0.9),
                   number("beta2", 0, kMostBeta, 0.95), number("eps", 1 / kHuge, kHuge, 1e-12),
                   number("weight_decay", 0, kHuge, 0), number("grad_clip_norm", 0, kHuge, 0)}};
}

RunOperation read_save(const TinkerCall& own) {
  const TinkerPath path = {own.run(), "weights", read_checkpoint_name(own.body["path"])};
  return {.kind = RunOperation::Kind::kSave,
          .name = path.name,
          .overwrite = own.body["overwrite"].flag().value_or(false),
          .path = path.text()};
}

// Weights with no name are the versions of one catalog name, so the oldest of those go.
RunOperation read_publish(const TinkerCall& own) {
  const TinkerPath path = {own.run(), "sampler_weights",
                           own.body["path"].present() ? read_checkpoint_name(own.body["path"]) : ""};
  return {.kind = RunOperation::Kind::kPublish,
          .name = path.catalog_name(),
          .path = path.name.empty() ? "" : path.text()};
}

http::Response result_response(const messages::OperationResult& result) {
  const auto with = [](const Members& members) {
    return json_response(members.dump(-1, ' ', false, Members::error_handler_t::replace));
  };
  if (!result.error.empty()) return with({{"error", result.error}, {"category", "user"}});
  if (result.kind == RunOperation::Kind::kUpdate)
    return with({{"metrics", {{"gradient_norm", result.gradient_norm}}}});
  if (!result.path.empty()) return with({{"path", result.path}});
  if (result.kind == RunOperation::Kind::kPublish) return with({{"sampling_session_id", result.version}});
  return {.content_type = kProtobufType, .body = write_forward_backward(result)};
}

void retrieve_future(const TinkerCall& own) {
  const std::string id = read_line(own.body["request_id"], kMaxNameBytes);
  if (id.starts_with(kSampleIdPrefix)) return own.services.samples.fetch(id, *own.call);
  int64_t number = 0;
  const std::string_view rest(std::from_chars(id.data(), id.data() + id.size(), number).ptr);
  if (!rest.starts_with(':') || number < 0) own.body["request_id"].expected("the id of a future");
  const std::string run(rest.substr(1));
  if (number == 0) return own.reply({{"model_id", run}});
  ask_training(own.services, own.call, messages::AwaitResult{run, number}, [own](const RunAnswer& answer) {
    reply_within_budget(own.services, own.call->caller.tenant, *own.call->exchange,
                        answer.result ? result_response(*answer.result) : still_running_response());
  });
}

void get_info(const TinkerCall& own) {
  own.ask(RunCommand{RunCommand::Verb::kShow, own.run()},
          [model = own.services.model](const RunAnswer& answer) -> Members {
            const messages::RunRecord& run = answer.runs.at(0);
            return {{"model_id", run.id},
                    {"model_data", {{"model_name", model->name}, {"tokenizer_id", model->root}}},
                    {"is_lora", true},
                    {"lora_rank", run.start.shape.rank}};
          });
}

// ---- Sampling

void create_sampling_session(const TinkerCall& own) {
  const std::string given =
      read_line(own.body[own.body["model_path"].present() ? "model_path" : "base_model"], kMaxPathBytes);
  const std::optional<TinkerPath> path = path_in(given);
  if (path && path->kind != "sampler_weights")
    own.body["model_path"].expected("a path that save_weights_for_sampler gave");
  own.reply({{"sampling_session_id", path ? path->catalog_name() : given}});
}

void sample(const TinkerCall& own) {
  constexpr int kMostSamples = 1024;
  const int count = own.body["num_samples"].integer(1, kMostSamples).value_or(1);
  const std::string id = own.services.samples.start(own.services, *own.call, own.body);
  Members sequences = Members::array();
  for (int index = 0; index < count; ++index) sequences.push_back(fmt::format("{}-{}", id, index));
  own.reply({{"request_id", id}, {"sample_sequence_ids", sequences}});
}

void acknowledge(const TinkerCall& own) { own.reply(Members::object()); }

constexpr std::pair<std::string_view, void (*)(const TinkerCall&)> kTinkerPosts[] = {
    {"client/config", [](const TinkerCall& own) { own.reply({{"parallel_fwdbwd_chunks", false}}); }},
    {"client/dynamic_config", acknowledge},
    {"create_session", [](const TinkerCall& own) { own.reply({{"session_id", messages::random_id("")}}); }},
    {"session_heartbeat", acknowledge},
    {"telemetry",
     [](const TinkerCall& own) { own.reply({{"status", "accepted"}}); }},  // Nothing of it is kept.
    {"create_model", create_model},
    {"load_weights", load_weights},
    {"get_info", get_info},
    {"optim_step", add_from_json<read_update>},
    {"save_weights", add_from_json<read_save>},
    {"save_weights_for_sampler", add_from_json<read_publish>},
    {"retrieve_future", retrieve_future},
    {"create_sampling_session", create_sampling_session},
    {"asample", sample},
};

TinkerCall without_body(const Services& services, const Call& call) {
  return {services, keep_call(call), Field::of(Members::object())};
}

// The id that follows `folder` under the prefix, and what follows that; or nothing.
std::optional<std::pair<std::string, std::string>> item_in(const Call& call, std::string_view folder) {
  const std::string prefix = fmt::format("{}{}/", kTinkerPrefix, folder);
  return call.request.path.starts_with(prefix) ? std::optional(split_path(call, prefix)) : std::nullopt;
}

Members run_members(const messages::RunRecord& run, const std::string& base_name) {
  return {{"training_run_id", run.id},
          {"base_model", base_name},
          {"model_owner", run.by},
          {"is_lora", true},
          {"lora_rank", run.start.shape.rank},
          {"last_request_time", iso_time(run.used_s)},
          {"user_metadata", run.metadata.empty() ? Members() : Members::parse(run.metadata)}};
}

Members checkpoint_members(const RunAnswer& answer) {
  Members checkpoints = Members::array();
  for (const messages::SavedState& state : answer.states) {
    checkpoints.push_back({{"checkpoint_id", "weights/" + state.name},
                           {"checkpoint_type", "training"},
                           {"time", iso_time(state.created_s)},
                           {"tinker_path", TinkerPath{state.run, "weights", state.name}.text()},
                           {"size_bytes", state.bytes}});
  }
  return {{"checkpoints", checkpoints}};
}

}  // namespace

void post_to_tinker(const Services& services, const Call& call) {
  const std::string_view name = std::string_view(call.request.path).substr(kTinkerPrefix.size());
  if (name == "forward_backward")
    return add_operation(without_body(services, call),
                         read_forward_backward(call.request.body, *services.model));
  if (const auto session = item_in(call, "sessions"); session && session->second == "/finish")
    return without_body(services, call)
        .ask(RunCommand{RunCommand::Verb::kFinish, session->first + ":"},
             [](const RunAnswer&) { return Members::object(); });
  for (const auto& [known, serve] : kTinkerPosts) {
    if (name == known) return serve({services, keep_call(call), body_of(services, call)});
  }
  throw_no_route(call);
}

void get_from_tinker(const Services& services, const Call& call) {
  const TinkerCall own = without_body(services, call);
  const std::string& base_name = services.model->name;
  if (call.request.path.substr(kTinkerPrefix.size()) == "get_server_capabilities") {
    const Members model = {{"model_name", base_name}, {"max_context_length", services.model->context_length}};
    return own.reply({{"supported_models", Members::array({model})}});
  }
  if (const auto sampler = item_in(call, "samplers"))
    return own.reply({{"sampler_id", sampler->first + sampler->second}, {"base_model", base_name}});
  const auto run = item_in(call, "training_runs");
  if (run && run->second == "/checkpoints")
    return own.ask(RunCommand{RunCommand::Verb::kListStates, run->first}, checkpoint_members);
  if (!run || !run->second.empty()) throw_no_route(call);
  own.ask(RunCommand{RunCommand::Verb::kShow, run->first},
          [base_name](const RunAnswer& answer) { return run_members(answer.runs.at(0), base_name); });
}

void delete_from_tinker(const Services& services, const Call& call) {
  constexpr std::string_view kStates = "/checkpoints/weights/";
  constexpr std::string_view kSamplers = "/checkpoints/sampler_weights/";
  const auto run = item_in(call, "training_runs");
  if (run && run->second.starts_with(kSamplers)) {
    const TinkerPath path = {.run = run->first, .name = run->second.substr(kSamplers.size())};
    return change_catalog(
        services, call,
        messages::RemoveAdapter{
            .name = path.catalog_name(), .tenant = call.caller.tenant, .by = call.caller.who()});
  }
  if (!run || !run->second.starts_with(kStates)) throw_no_route(call);
  without_body(services, call)
      .ask(RunCommand{RunCommand::Verb::kDeleteState, run->first, run->second.substr(kStates.size())},
           [](const RunAnswer&) { return Members::object(); });
}

}  // namespace lorafleet::gateway
