// Writes the file object, the batch object and lists of them.
#include "gateway/jobs/objects.h"

#include <fmt/format.h>

#include "gateway/api/json_text.h"

namespace lorafleet::gateway {
namespace {

using namespace messages::jobs;

std::string or_null(int64_t number) { return number == 0 ? "null" : std::to_string(number); }
std::string or_null(const std::string& text) { return text.empty() ? "null" : json_string(text); }

std::string faults_json(const std::vector<Fault>& faults) {
  std::string items;
  for (const Fault& fault : faults) {
    append_item(items, fmt::format(R"({{"code":{},"message":{},"param":null,"line":{}}})",
                                   json_string(fault.code), json_string(fault.message), or_null(fault.line)));
  }
  return faults.empty() ? "null" : R"({"object":"list","data":[)" + items + "]}";
}

std::string times_json(const Job& job) {
  const auto ended_as = [&](Status status) { return or_null(job.status == status ? job.ended_s : 0); };
  const bool cancelled = job.status == Status::kCancelling || job.status == Status::kCancelled;
  return fmt::format(
      R"("created_at":{},"in_progress_at":{},"expires_at":{},"finalizing_at":{},"completed_at":{},)"
      R"("failed_at":{},"expired_at":{},"cancelling_at":{},"cancelled_at":{})",
      job.created_s, or_null(job.status == Status::kFailed ? 0 : job.created_s),
      job.created_s + job.terms.window_s, or_null(cancelled ? 0 : job.stopped_s),
      ended_as(Status::kCompleted), ended_as(Status::kFailed), ended_as(Status::kExpired),
      or_null(cancelled ? job.stopped_s : 0), ended_as(Status::kCancelled));
}

std::string usage_json(const TokenCounts& tokens) {
  return fmt::format(
      R"({{"input_tokens":{},"input_tokens_details":{{"cached_tokens":{}}},"output_tokens":{},)"
      R"("output_tokens_details":{{"reasoning_tokens":0}},"total_tokens":{}}})",
      tokens.prompt, tokens.cached, tokens.completion, tokens.prompt + tokens.completion);
}

template <class Item>
std::string list_of(const std::vector<Item>& page, bool more) {
  std::string items;
  for (const Item& item : page) append_item(items, json_of(item));
  return fmt::format(R"({{"object":"list","data":[{}],"first_id":{},"last_id":{},"has_more":{}}})", items,
                     or_null(page.empty() ? "" : page.front().id),
                     or_null(page.empty() ? "" : page.back().id), more);
}

}  // namespace

std::string json_of(const File& file) {
  return fmt::format(R"({{"id":{},"object":"file","bytes":{},"created_at":{},"expires_at":{},"filename":{},)"
                     R"("purpose":{},"status":"processed","tenant":{}}})",
                     json_string(file.id), file.bytes, file.created_s, or_null(file.expires_s),
                     json_string(file.name), json_string(file.purpose), or_null(file.tenant));
}

std::string json_of(const Job& job) {
  return fmt::format(
      R"({{"id":{},"object":"batch","endpoint":{},"input_file_id":{},"completion_window":{},"status":"{}",)"
      R"("errors":{},"output_file_id":{},"error_file_id":{},{},)"
      R"("request_counts":{{"total":{},"completed":{},"failed":{}}},"usage":{},"metadata":{},"tenant":{}}})",
      json_string(job.id), json_string(job.terms.endpoint), json_string(job.terms.input_file),
      json_string(job.terms.window), name_of(job.status), faults_json(job.faults), or_null(job.output_file),
      or_null(job.error_file), times_json(job), job.total, job.completed, job.failed, usage_json(job.tokens),
      job.terms.metadata.empty() ? "null" : job.terms.metadata, or_null(job.tenant));
}

std::string list_json(const Answer& page) {
  return page.jobs.empty() ? list_of(page.files, page.more) : list_of(page.jobs, page.more);
}

}  // namespace lorafleet::gateway
