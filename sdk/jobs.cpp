// Files and jobs, over OpenAI's /v1/files and /v1/batches.
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "sdk/bodies.h"
#include "sdk/connection.h"
#include "sdk/json.h"
#include "sdk/pending_file.h"
#include "sdk/wire.h"

namespace lorafleet::sdk {
namespace {

constexpr size_t kPageItems = 100;
constexpr std::chrono::milliseconds kFirstPoll{50};
constexpr std::chrono::milliseconds kSlowestPoll{1000};
constexpr const char* kChatRoute = "/v1/chat/completions";
constexpr const char* kCompletionsRoute = "/v1/completions";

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

std::optional<File> read_file_entry(std::string_view body) { return read(body, file_from); }
std::optional<Job> read_job(std::string_view body) { return read(body, job_from); }

template <class Item>
struct Page {
  std::vector<Item> items;
  bool has_more = false;
};

template <class Item, Item (*ItemFrom)(const Json&)>
std::optional<Page<Item>> read_page(std::string_view body) {
  return read(body, [](const Json& json) {
    Page<Item> page;
    for (const Json& item : json.at("data")) page.items.push_back(ItemFrom(item));
    take(json, "has_more", page.has_more);
    return page;
  });
}

template <class Item, Item (*ItemFrom)(const Json&)>
std::vector<Item> list_items(auto& connection, std::string_view route, size_t limit) {
  std::vector<Item> items;
  while (items.size() < limit) {
    std::string target = fmt::format("{}?limit={}", route, std::min(kPageItems, limit - items.size()));
    if (!items.empty()) add_parameter(target, "after", items.back().id);
    Page<Item> page = connection.ask({.target = target}, read_page<Item, ItemFrom>);
    std::ranges::move(page.items, std::back_inserter(items));
    if (!page.has_more || page.items.empty()) break;
  }
  return items;
}

std::string file_route(const std::string& id) { return route_to("/v1/files", id, "the file's id"); }
std::string job_route(const std::string& id) { return route_to("/v1/batches", id, "the job's id"); }

// A bad line is for the server to report, so it is passed over.
std::string endpoint_in(const std::filesystem::path& lines) {
  std::ifstream file(lines, std::ios::binary);
  for (std::string line; std::getline(file, line);) {
    const Json json = Json::parse(line, nullptr, false);
    const Json& url = member(json, "url");
    if (url == kChatRoute || url == kCompletionsRoute) return url.get<std::string>();
    const Json& body = member(json, "body");
    if (url.is_null() && body.contains("messages")) return kChatRoute;
    if (url.is_null() && body.contains("prompt")) return kCompletionsRoute;
  }
  return kChatRoute;
}

}  // namespace

File Client::upload_file(const std::filesystem::path& lines, const Progress& progress) {
  FormBody body("batch", lines);
  return connection_->ask({.method = "POST", .target = "/v1/files", .body = &body, .progress = progress},
                          read_file_entry);
}

std::vector<File> Client::files() { return list_items<File, file_from>(*connection_, "/v1/files", SIZE_MAX); }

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
  Json json = {{"input_file_id", file_id},
               {"endpoint", options.endpoint.empty() ? kChatRoute : options.endpoint},
               {"completion_window", options.completion_window}};
  if (!options.metadata.empty()) json["metadata"] = options.metadata;
  JsonBody body(text_of(json));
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
  return list_items<Job, job_from>(*connection_, "/v1/batches", limit);
}

Job Client::cancel_job(const std::string& id) {
  JsonBody body("{}");
  return connection_->ask({.method = "POST", .target = job_route(id) + "/cancel", .body = &body}, read_job);
}

Job Client::wait_for_job(Job job, const std::function<void(const Job&)>& on_poll) {
  using Clock = std::chrono::steady_clock;
  const std::chrono::seconds patience(connection_->server().timeout_s);
  Clock::time_point last_answer = Clock::now();
  for (auto pause = kFirstPoll;; pause = std::min(2 * pause, kSlowestPoll)) {
    if (on_poll) on_poll(job);
    if (job.has_ended()) return job;
    std::this_thread::sleep_for(pause);
    try {
      job = this->job(job.id);
      last_answer = Clock::now();
    } catch (const Error& error) {
      if (error.kind() != Error::Kind::kUnavailable || Clock::now() - last_answer > patience) throw;
    }
  }
}

}  // namespace lorafleet::sdk
