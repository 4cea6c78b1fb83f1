// The JSON of OpenAI's /v1/files, /v1/batches and /v1/fine_tuning.
#include <fstream>

#include "sdk/json.h"
#include "sdk/wire.h"

namespace lorafleet::sdk {
namespace {

constexpr const char* kChatRoute = "/v1/chat/completions";

// Each route that a job may have, and the field of a body that implies it. /classify must be named.
constexpr std::pair<const char*, const char*> kJobRoutes[] = {
    {kChatRoute, "messages"}, {"/v1/completions", "prompt"}, {"/v1/embeddings", "input"},
    {"/classify", "input"},   {"/v1/rerank", "query"},       {"/v1/score", "queries"},
    {"/v1/score", "text_1"}};

File file_from(const Json& json) {
  File file{.id = json.at("id").get<std::string>(), .json = text_of(json)};
  take(json, "filename", file.filename);
  take(json, "purpose", file.purpose);
  take(json, "bytes", file.bytes);
  take(json, "created_at", file.created_s);
  return file;
}

Job job_from(const Json& json) {
  Job job{.id = json.at("id").get<std::string>(),
          .status = json.at("status").get<std::string>(),
          .json = text_of(json)};
  take(json, "endpoint", job.endpoint);
  take(json, "input_file_id", job.input_file_id);
  take(json, "output_file_id", job.output_file_id);
  take(json, "error_file_id", job.error_file_id);
  take(json, "created_at", job.created_s);
  take(json, "metadata", job.metadata);
  const Json& counts = member(json, "request_counts");
  take(counts, "total", job.total);
  take(counts, "completed", job.completed);
  take(counts, "failed", job.failed);
  for (const Json& error : member(member(json, "errors"), "data"))
    take(error, "message", job.errors.emplace_back());
  return job;
}

Training training_from(const Json& json) {
  Training job{.id = json.at("id").get<std::string>(),
               .status = json.at("status").get<std::string>(),
               .json = text_of(json)};
  take(json, "suffix", job.name);
  take(json, "fine_tuned_model", job.version);
  take(member(json, "error"), "message", job.error);
  take(json, "training_file", job.training_file_id);
  take(json, "validation_file", job.validation_file_id);
  take(json, "created_at", job.created_s);
  take(json, "step", job.step);
  take(json, "total_steps", job.total_steps);
  take(json, "trained_tokens", job.trained_tokens);
  return job;
}

TrainingStep step_from(const Json& event) {
  const Json& metrics = event.at("data");
  TrainingStep step = {metrics.at("step"), metrics.at("train_loss")};
  if (metrics.contains("full_valid_loss")) step.validation_loss = metrics.at("full_valid_loss");
  return step;
}

template <class Item, Item (*ItemFrom)(const Json&)>
std::optional<Page<Item>> read_page(std::string_view body) {
  return read(body, [](const Json& json) {
    Page<Item> page;
    for (const Json& item : json.at("data")) page.items.push_back(ItemFrom(item));
    take(json, "has_more", page.has_more);
    return page;
  });
}

}  // namespace

std::optional<File> read_file_entry(std::string_view body) { return read(body, file_from); }
std::optional<Job> read_job(std::string_view body) { return read(body, job_from); }

std::optional<Page<File>> read_files(std::string_view body) { return read_page<File, file_from>(body); }
std::optional<Page<Job>> read_jobs(std::string_view body) { return read_page<Job, job_from>(body); }

std::optional<Training> read_training(std::string_view body) { return read(body, training_from); }
std::optional<Page<Training>> read_trainings(std::string_view body) {
  return read_page<Training, training_from>(body);
}
std::optional<Page<TrainingStep>> read_training_steps(std::string_view body) {
  return read_page<TrainingStep, step_from>(body);
}

std::optional<std::vector<std::string>> read_file_names(std::string_view body) {
  return read(body, [](const Json& json) { return json.at("files").get<std::vector<std::string>>(); });
}

std::string write_training(const std::string& model, const Training& job, const TrainingOptions& options) {
  Json settings = Json::object();
  const auto set = [](Json& object, const char* key, const auto& value) {
    if (value) object[key] = *value;
  };
  set(settings, "lora_rank", options.rank);
  set(settings, "alpha", options.alpha);
  set(settings, "n_epochs", options.epochs);
  set(settings, "batch_size", options.batch_size);
  set(settings, "learning_rate", options.learning_rate);
  if (!options.targets.empty()) settings["targets"] = options.targets;
  Json json = {{"model", model},
               {"training_file", job.training_file_id},
               {"suffix", job.name},
               {"activate", options.activate},
               {"hyperparameters", settings}};
  set(json, "seed", options.seed);
  if (!job.validation_file_id.empty()) json["validation_file"] = job.validation_file_id;
  return text_of(json);
}

std::string write_job(const std::string& file_id, const JobOptions& options) {
  Json json = {{"input_file_id", file_id},
               {"endpoint", options.endpoint.empty() ? kChatRoute : options.endpoint},
               {"completion_window", options.completion_window}};
  if (!options.metadata.empty()) json["metadata"] = options.metadata;
  return text_of(json);
}

// A bad line is for the server to report, so it is passed over.
std::string endpoint_in(const std::filesystem::path& lines) {
  std::ifstream file(lines, std::ios::binary);
  for (std::istreambuf_iterator<char> next(file), end; next != end;) {
    std::string line;
    for (; next != end && *next != '\n' && *next != '\r'; ++next) line += *next;
    if (next != end) ++next;
    const Json json = Json::parse(line, nullptr, false);
    const Json& url = member(json, "url");
    for (const auto& [route, field] : kJobRoutes) {
      if (url.is_null() ? member(json, "body").contains(field) : url == route) return route;
    }
  }
  return kChatRoute;
}

}  // namespace lorafleet::sdk
