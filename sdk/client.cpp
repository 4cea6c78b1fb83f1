// Maps each call to its route.
#include "sdk/client.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <thread>

#include "adapter/files.h"
#include "config/values.h"
#include "sdk/bodies.h"
#include "sdk/connection.h"
#include "sdk/generation_wire.h"
#include "sdk/pending_file.h"
#include "sdk/scores_wire.h"
#include "sdk/wire.h"

namespace lorafleet::sdk {
namespace {

namespace fs = std::filesystem;
using enum Error::Kind;

constexpr const char* kTrainingRoute = "/v1/fine_tuning/jobs";
constexpr size_t kPageItems = 100;
constexpr std::chrono::milliseconds kFirstPoll{50};
constexpr std::chrono::milliseconds kSlowestPoll{1000};

std::string adapter_route(const std::string& id) {
  return route_to("/v1/adapters", id, "the adapter's name");
}

http::Call upload_call(const std::string& name, http::BodySource& body, const UploadOptions& options,
                       const Progress& progress) {
  std::string target = fmt::format("{}?activate={}", adapter_route(name), options.activate);
  add_parameter(target, "qkv_layout", options.qkv_layout);
  add_parameter(target, "ignore_unknown_keys", options.ignore_unknown_keys ? "true" : "");
  add_parameter(target, "keep", options.keep == 0 ? "" : std::to_string(options.keep));
  add_parameter(target, "note", options.note);
  for (const auto& [key, value] : options.labels)
    add_parameter(target, "label", fmt::format("{}={}", key, value));
  return {.method = "PUT", .target = target, .body = &body, .progress = progress};
}

Delivery delivery_to(const Sink& on_text) { return on_text ? Delivery::kStream : Delivery::kWhole; }

template <class Item>
std::vector<Item> list_items(auto& connection, std::optional<Page<Item>> (*read_page)(std::string_view),
                             std::string_view route, size_t limit) {
  std::vector<Item> items;
  while (items.size() < limit) {
    std::string target = fmt::format("{}?limit={}", route, std::min(kPageItems, limit - items.size()));
    if (!items.empty()) add_parameter(target, "after", items.back().id);
    Page<Item> page = connection.ask({.target = target}, read_page);
    std::ranges::move(page.items, std::back_inserter(items));
    if (!page.has_more || page.items.empty()) break;
  }
  return items;
}

std::string file_route(const std::string& id) { return route_to("/v1/files", id, "the file's id"); }
std::string job_route(const std::string& id) { return route_to("/v1/batches", id, "the job's id"); }

std::string training_route(const std::string& id) { return route_to(kTrainingRoute, id, "the job's id"); }

template <class AnyJob>
AnyJob poll_until_ended(AnyJob job, const std::function<void(const AnyJob&)>& on_poll, const Server& server,
                        const auto& fetch) {
  using Clock = std::chrono::steady_clock;
  const std::chrono::seconds patience(server.timeout_s);
  Clock::time_point last_answer = Clock::now();
  for (auto pause = kFirstPoll;; pause = std::min(2 * pause, kSlowestPoll)) {
    if (on_poll) on_poll(job);
    if (job.has_ended()) return job;
    std::this_thread::sleep_for(pause);
    try {
      job = fetch(job.id);
      last_answer = Clock::now();
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::kUnavailable || Clock::now() - last_answer > patience) throw;
    }
  }
}

// Optimizer states and logs stay behind.
std::vector<UploadFile> content_of(const fs::path& folder) {
  const auto has_file = [&](const std::string& name) { return fs::is_regular_file(folder / name); };
  const model::FormatFiles* format = model::find_format(has_file);
  if (format == nullptr) throw Error(kLocal, fmt::format("{} holds no adapter's weights", folder.string()));
  std::vector<UploadFile> files;
  for (const std::string& name : model::files_at_hand(*format, has_file))
    files.push_back({name, folder / name});
  if (format->format != model::AdapterFormat::kNemoExport) return files;
  for (const fs::path& file : fs::directory_iterator(folder)) {
    if (file.extension() == ".bin" && fs::is_regular_file(file)) files.push_back({file.filename(), file});
  }
  return files;
}

}  // namespace

Server Server::from_environment() {
  Server server;
  const auto take = [](const char* variable, std::string& field) {
    const char* value = std::getenv(variable);
    if (value != nullptr && !config::trim(value).empty()) field = config::trim(value);
  };
  take("LORAFLEET_URL", server.url);
  take("LORAFLEET_API_KEY", server.api_key);
  take("LORAFLEET_TENANT", server.tenant);
  return server;
}

Client::Client(Server server) : connection_(std::make_unique<Connection>(std::move(server))) {}
Client::Client(Client&&) noexcept = default;
Client& Client::operator=(Client&&) noexcept = default;
Client::~Client() = default;

std::vector<Adapter> Client::adapters() {
  return connection_->ask({.target = "/v1/adapters"}, read_adapters);
}

std::vector<Adapter> Client::adapters_of_all_tenants() {
  return connection_->ask({.target = "/v1/adapters?all=true"}, read_adapters);
}

Adapter Client::adapter(const std::string& id) {
  return connection_->ask({.target = adapter_route(id)}, read_adapter);
}

Adapter Client::change_adapter(const std::string& name, const AdapterChange& change) {
  JsonBody body(write_change(change));
  return connection_->ask({.method = "PATCH", .target = adapter_route(name), .body = &body}, read_adapter);
}

void Client::remove_adapter(const std::string& id) {
  connection_->ask({.method = "DELETE", .target = adapter_route(id)}, read_deleted);
}

std::vector<LoggedChange> Client::changes(const ChangeQuery& query) {
  std::string target = fmt::format("/v1/changes?limit={}&all={}", query.limit, query.all_tenants);
  add_parameter(target, "adapter", query.adapter);
  return connection_->ask({.target = target}, read_changes);
}

Adapter Client::upload_archive(const std::string& name, const fs::path& archive, const UploadOptions& options,
                               const Progress& progress) {
  FileBody body(archive);
  return connection_->ask(upload_call(name, body, options, progress), read_adapter);
}

Adapter Client::upload_files(const std::string& name, const std::vector<UploadFile>& files,
                             const UploadOptions& options, const Progress& progress) {
  TarBody body(files);
  return connection_->ask(upload_call(name, body, options, progress), read_adapter);
}

Adapter Client::upload_folder(const std::string& name, const fs::path& folder, const UploadOptions& options,
                              const Progress& progress) {
  try {
    return upload_files(name, content_of(folder), options, progress);
  } catch (const fs::filesystem_error& error) {
    throw Error(Error::Kind::kLocal,
                fmt::format("cannot read {}: {}", error.path1().string(), error.code().message()));
  }
}

uint64_t Client::backup(const fs::path& file, const Progress& progress) {
  // A whole tar ends in two empty blocks. A proxy may have turned a broken reply into a finished one.
  constexpr size_t kEndBytes = 1024;
  PendingFile pending(file);
  std::string end;
  const auto keep = [&](std::string_view bytes) {
    pending.append(bytes);
    end += bytes.substr(bytes.size() - std::min(bytes.size(), kEndBytes));
    end.erase(0, end.size() - std::min(end.size(), kEndBytes));
  };
  const int status = connection_->send({.target = "/v1/backup", .sink = keep, .progress = progress}).status;
  if (end != std::string(kEndBytes, '\0')) {
    throw Error(kUnavailable, fmt::format("the server's {} bytes are not a whole backup", pending.size()),
                status);
  }
  pending.commit();
  return pending.size();
}

Restored Client::restore(const fs::path& file, const RestoreOptions& options, const Progress& progress) {
  FileBody body(file);
  const std::string target = options.replace ? "/v1/restore?replace=true" : "/v1/restore";
  return connection_->ask({.method = "POST", .target = target, .body = &body, .progress = progress},
                          read_restored);
}

std::string Client::merge(const std::string& replica, const std::string& stack) {
  return connection_->ask_for_line("/v1/cluster/merge", write_merge(replica, stack));
}

std::string Client::unmerge(const std::string& replica) {
  return connection_->ask_for_line("/v1/cluster/unmerge", write_merge(replica, std::nullopt));
}

Reply Client::chat(const std::vector<Message>& messages, const Request& request, const Sink& on_text,
                   const Progress& progress) {
  return connection_->generate("/v1/chat/completions", write_chat(messages, request, delivery_to(on_text)),
                               on_text, progress);
}

Reply Client::complete(const std::string& prompt, const Request& request, const Sink& on_text,
                       const Progress& progress) {
  return connection_->generate("/v1/completions", write_completion(prompt, request, delivery_to(on_text)),
                               on_text, progress);
}

std::vector<std::vector<float>> Client::embed(const std::string& model,
                                              const std::vector<std::string>& texts) {
  JsonBody body(write_inputs(model, texts));
  return connection_->ask({.method = "POST", .target = "/v1/embeddings", .body = &body}, read_embeddings);
}

std::vector<Classification> Client::classify(const std::string& model,
                                             const std::vector<std::string>& texts) {
  JsonBody body(write_inputs(model, texts));
  return connection_->ask({.method = "POST", .target = "/classify", .body = &body}, read_classifications);
}

std::vector<RankedDocument> Client::rerank(const std::string& model, const std::string& query,
                                           const std::vector<std::string>& documents) {
  JsonBody body(write_rerank(model, query, documents));
  return connection_->ask({.method = "POST", .target = "/v1/rerank", .body = &body}, read_ranking);
}

std::vector<std::string> Client::models() { return connection_->ask({.target = "/v1/models"}, read_models); }

Usage Client::usage(const UsageQuery& query) {
  Usage usage;
  UsagePage page;
  do {
    std::string target = "/v1/usage";
    add_parameter(target, "start", query.start);
    add_parameter(target, "end", query.end);
    add_parameter(target, "adapter", query.adapter);
    add_parameter(target, "by_version", query.by_version ? "true" : "");
    add_parameter(target, "page", page.next);
    page = connection_->ask({.target = target}, read_usage_page);
    std::ranges::move(page.rows, std::back_inserter(usage.rows));
  } while (!page.next.empty());
  for (const UsageRow& row : usage.rows) usage.total += row.counts;
  return usage;
}

Cluster Client::cluster() { return connection_->ask({.target = "/v1/cluster"}, read_cluster); }

Drain Client::drain(const std::string& replica) {
  JsonBody body(write_drain(replica, false));
  return connection_->ask({.method = "POST", .target = "/v1/cluster/drain", .body = &body}, read_drain);
}

std::string Client::lift_quarantine(const std::string& adapter) {
  return connection_->ask_for_line("/v1/cluster/lift", write_lift(adapter));
}

Drain Client::undrain(const std::string& replica) {
  JsonBody body(write_drain(replica, true));
  return connection_->ask({.method = "POST", .target = "/v1/cluster/drain", .body = &body}, read_drain);
}

File Client::upload_file(const std::filesystem::path& lines, const Progress& progress) {
  FormBody body("batch", lines);
  return connection_->ask({.method = "POST", .target = "/v1/files", .body = &body, .progress = progress},
                          read_file_entry);
}

std::vector<File> Client::files() { return list_items(*connection_, read_files, "/v1/files", SIZE_MAX); }

void Client::read_file(const std::string& id, const Sink& sink, const Progress& progress) {
  connection_->send({.target = file_route(id) + "/content", .sink = sink, .progress = progress});
}

uint64_t Client::download_file(const std::string& id, const std::filesystem::path& file,
                               const Progress& progress) {
  PendingFile pending(file);
  if (!id.empty()) read_file(id, [&](std::string_view bytes) { pending.append(bytes); }, progress);
  pending.commit();
  return pending.size();
}

void Client::remove_file(const std::string& id) {
  connection_->ask({.method = "DELETE", .target = file_route(id)}, read_deleted);
}

Job Client::create_job(const std::string& file_id, const JobOptions& options) {
  JsonBody body(write_job(file_id, options));
  return connection_->ask({.method = "POST", .target = "/v1/batches", .body = &body}, read_job);
}

Job Client::submit_job(const std::filesystem::path& lines, const JobOptions& options,
                       const Progress& progress) {
  const File file = upload_file(lines, progress);
  JobOptions filled = options;
  if (filled.endpoint.empty()) filled.endpoint = endpoint_in(lines);
  try {
    return create_job(file.id, filled);
  } catch (const Error& error) {
    // The caller never learns the file's id. After any other failure the job may exist, and need the file.
    if (error.kind() == Error::Kind::kRefused) remove_file(file.id);
    throw;
  }
}

Job Client::job(const std::string& id) { return connection_->ask({.target = job_route(id)}, read_job); }

std::vector<Job> Client::jobs(size_t limit) {
  return list_items(*connection_, read_jobs, "/v1/batches", limit);
}

Job Client::cancel_job(const std::string& id) {
  JsonBody body("{}");
  return connection_->ask({.method = "POST", .target = job_route(id) + "/cancel", .body = &body}, read_job);
}

Job Client::wait_for_job(Job job, const std::function<void(const Job&)>& on_poll) {
  return poll_until_ended(std::move(job), on_poll, connection_->server(),
                          [this](const std::string& id) { return this->job(id); });
}

Training Client::train(const std::string& name, const fs::path& examples, const TrainingOptions& options,
                       const Progress& progress) {
  const std::string model = options.from.empty() ? models().at(0) : options.from;
  const auto upload = [&](const fs::path& file) {
    FormBody body("fine-tune", file);
    return connection_
        ->ask({.method = "POST", .target = "/v1/files", .body = &body, .progress = progress}, read_file_entry)
        .id;
  };
  Training job{.name = name, .training_file_id = upload(examples)};
  // A job keeps its own copy of the examples.
  const auto remove_files = [&] {
    try {
      remove_file(job.training_file_id);
      if (!job.validation_file_id.empty()) remove_file(job.validation_file_id);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the caller needs the job, or the first error.
    }
  };
  try {
    if (!options.validation_file.empty()) job.validation_file_id = upload(options.validation_file);
    JsonBody body(write_training(model, job, options));
    job = connection_->ask({.method = "POST", .target = kTrainingRoute, .body = &body}, read_training);
  } catch (const Error&) {
    remove_files();
    throw;
  }
  remove_files();
  return job;
}

Training Client::training(const std::string& id) {
  return connection_->ask({.target = training_route(id)}, read_training);
}

std::vector<Training> Client::trainings(size_t limit) {
  return list_items(*connection_, read_trainings, kTrainingRoute, limit);
}

std::vector<TrainingStep> Client::training_steps(const std::string& id, int64_t after_step) {
  std::vector<TrainingStep> steps;
  for (bool more = true; more && (steps.empty() || steps.back().step > after_step + 1);) {
    std::string target = fmt::format("{}/events?limit={}", training_route(id), kPageItems);
    if (!steps.empty()) add_parameter(target, "after", std::to_string(steps.back().step));
    const Page<TrainingStep> page = connection_->ask({.target = target}, read_training_steps);
    steps.insert(steps.end(), page.items.begin(), page.items.end());
    more = page.has_more && !page.items.empty();
  }
  std::erase_if(steps, [&](const TrainingStep& step) { return step.step <= after_step; });
  std::ranges::reverse(steps);
  return steps;
}

Training Client::cancel_training(const std::string& id) {
  JsonBody body("{}");
  return connection_->ask({.method = "POST", .target = training_route(id) + "/cancel", .body = &body},
                          read_training);
}

Training Client::wait_for_training(Training job, const std::function<void(const Training&)>& on_poll) {
  return poll_until_ended(std::move(job), on_poll, connection_->server(),
                          [this](const std::string& id) { return training(id); });
}

uint64_t Client::download_adapter(const std::string& id, const fs::path& folder, const Progress& progress) {
  // The name may mean another version by the time of the next file.
  const Adapter found = adapter(id);
  const std::string route =
      route_to("/v1/downloads", fmt::format("{}@{}", found.name, found.shown.version), "the adapter's name");
  const std::vector<std::string> names = connection_->ask({.target = route}, read_file_names);
  std::error_code unmade;  // Writing a file then gives the reason.
  fs::create_directories(folder, unmade);
  uint64_t bytes = 0;
  for (const std::string& name : names) {
    std::string target = route;
    add_parameter(target, "file", name);
    PendingFile pending(folder / fs::path(name).filename());
    connection_->send({.target = target,
                       .sink = [&](std::string_view piece) { pending.append(piece); },
                       .progress = progress});
    pending.commit();
    bytes += pending.size();
  }
  return bytes;
}

}  // namespace lorafleet::sdk
