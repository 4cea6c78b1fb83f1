// Connects each route to the code that reads its body and writes its reply.
#include "gateway/routes/table.h"

#include "gateway/console/files.h"
#include "gateway/openapi/document.h"
#include "gateway/routes/adapters.h"
#include "gateway/routes/adapters_json.h"
#include "gateway/routes/changes.h"
#include "gateway/routes/cluster.h"
#include "gateway/routes/generate.h"
#include "gateway/routes/jobs.h"
#include "gateway/routes/models.h"
#include "gateway/routes/usage.h"
#include "gateway/tenants/keyring.h"
#include "gateway/training/fine_tuning.h"
#include "gateway/training/tinker.h"
#include "monitoring/endpoint.h"
#include "monitoring/exposition.h"

namespace lorafleet::gateway {
namespace {

void show_key(const Services& services, const Call& call) {
  const Caller& caller = call.caller;
  call.exchange->reply(json_response(
      fmt::format(R"({{"object":"key","role":"{}","tenant":{},"name":{},"required":{}}})",
                  config::kRoleNames.at(static_cast<size_t>(caller.role)), text_or_null(caller.tenant),
                  text_or_null(caller.name), services.keys.has_keys())));
}

constexpr Route kRoutes[] = {
    {.method = "POST", .path = "/v1/completions", .serve = complete_text, .generates = true},
    {.method = "POST", .path = "/v1/chat/completions", .serve = complete_chat, .generates = true},
    {.method = "POST", .path = "/v1/responses", .serve = create_response, .generates = true},
    {.method = "POST", .path = "/v1/messages", .serve = create_message, .generates = true},
    {.method = "POST", .path = "/classify", .serve = classify, .generates = true},
    {.method = "POST", .path = "/v1/embeddings", .serve = create_embeddings, .generates = true},
    {.method = "POST", .path = "/v1/rerank", .serve = rerank, .generates = true},
    {.method = "POST", .path = "/v1/score", .serve = score_pairs, .generates = true},
    {"POST", "/v1/messages/count_tokens", count_message_tokens},
    {"GET", "/v1/models", list_models},
    {"GET", kModelPrefix, show_model},
    {.method = "GET", .path = kOpenapiPath, .serve = show_openapi, .needs_key = false},
    {.method = "GET", .path = "/version", .serve = show_version, .needs_key = false},
    {.method = "GET", .path = "/", .serve = show_console, .needs_key = false},
    {.method = "GET", .path = kConsolePrefix, .serve = show_console, .needs_key = false},
    {"POST", "/tokenize", tokenize},
    {"POST", "/detokenize", detokenize},
    {"GET", "/tokenizer_info", show_tokenizer},
    {"POST", "/v1/load_lora_adapter", load_adapter, Role::kAdmin},
    {"POST", "/v1/unload_lora_adapter", unload_adapter, Role::kAdmin},
    {"GET", "/v1/adapters", list_adapters},
    {"GET", kAdapterPrefix, show_adapter},
    {.method = "PUT",
     .path = kAdapterPrefix,
     .serve = upload_adapter,
     .role = Role::kAdmin,
     .streams_body = true},
    {"PATCH", kAdapterPrefix, change_adapter, Role::kAdmin},
    {"DELETE", kAdapterPrefix, delete_adapter, Role::kAdmin},
    {"GET", "/v1/key", show_key},
    {"GET", "/v1/changes", list_changes, Role::kAdmin},
    {"GET", "/v1/usage", show_usage},
    {.method = "POST", .path = "/v1/files", .serve = upload_file, .streams_body = true},
    {"GET", "/v1/files", list_files},
    {"GET", kFilePrefix, show_file},
    {"DELETE", kFilePrefix, delete_file},
    {"POST", "/v1/batches", create_batch},
    {"GET", "/v1/batches", list_batches},
    {"GET", kBatchPrefix, show_batch},
    {"POST", kBatchPrefix, cancel_batch},
    {"POST", "/v1/fine_tuning/jobs", create_fine_tuning, Role::kAdmin},
    {"GET", "/v1/fine_tuning/jobs", list_fine_tunings},
    {"GET", kFineTuningPrefix, show_fine_tuning},
    {"POST", kFineTuningPrefix, cancel_fine_tuning, Role::kAdmin},
    {"GET", kDownloadPrefix, download_adapter, Role::kAdmin},
    {"POST", kTinkerPrefix, post_to_tinker, Role::kAdmin},
    {"GET", kTinkerPrefix, get_from_tinker, Role::kAdmin},
    {"DELETE", kTinkerPrefix, delete_from_tinker, Role::kAdmin},
    {"GET", "/v1/backup", back_up, Role::kOperator},
    {.method = "POST",
     .path = "/v1/restore",
     .serve = restore,
     .role = Role::kOperator,
     .streams_body = true},
    {"GET", "/v1/cluster", show_cluster, Role::kOperator},
    {"POST", "/v1/cluster/merge", merge_adapters, Role::kOperator},
    {"POST", "/v1/cluster/unmerge", unmerge_adapters, Role::kOperator},
    {"POST", "/v1/cluster/drain", drain_replica, Role::kOperator},
    {"POST", "/v1/cluster/lift", lift_quarantine, Role::kOperator},
};

}  // namespace

std::span<const Route> api_routes() { return kRoutes; }

bool serve_probe(const Services& services, const Call& call) {
  if (call.request.method != "GET") return false;
  if (call.request.path == "/metrics") {
    answer_after(&Relay::refresh_status, services, call, [&metrics = services.metrics](const Relay& relay) {
      return http::Response{.content_type = monitoring::kExpositionType,
                            .body = metrics.text(relay.status(), relay.catalog(), relay.parked_choices())};
    });
    return true;
  }
  const auto answer = monitoring::answer_probe(
      call.request.path, {.ready = [&] { return !services.draining && services.link.ready_replicas() > 0; }});
  if (answer) call.exchange->reply(*answer);
  return answer.has_value();
}

}  // namespace lorafleet::gateway
