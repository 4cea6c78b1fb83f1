// Connects each route to the code that reads its body and writes its reply.
#include "gateway/routes.h"

#include <fmt/format.h>

#include <algorithm>

#include "gateway/adapter_routes.h"
#include "gateway/jobs/routes.h"
#include "gateway/json_text.h"
#include "gateway/listings.h"
#include "gateway/model_routes.h"
#include "gateway/openapi/document.h"
#include "gateway/query.h"
#include "gateway/tenants/usage_route.h"
#include "monitoring/endpoint.h"
#include "monitoring/exposition.h"

namespace lorafleet::gateway {
namespace {

constexpr std::string_view kModelPrefix = "/v1/models/";
constexpr size_t kMaxNameBytes = 256;
constexpr size_t kMaxPathBytes = 4096;

// Answers on the relay's thread, once `wait` has brought what `answer` reads up to date.
void answer_after(void (Relay::*wait)(Relay::Done, Time), const Services& services, const Call& call,
                  std::function<http::Response(const Relay&)> answer) {
  services.link.post([wait, exchange = call.exchange, answer = std::move(answer)](Relay& relay, Time now) {
    const auto done = [&relay, exchange, answer] {
      try {
        exchange->reply(answer(relay));
      } catch (const std::exception& error) {
        exchange->reply(ApiError::from(error).response());
      }
    };
    (relay.*wait)(done, now);
  });
}

void list_models(const Services& services, const Call& call) {
  answer_after(&Relay::await_catalog, services, call,
               [&model = *services.model, tenant = call.caller.tenant](const Relay& relay) {
                 return json_response(models_json(model, relay.catalog(), tenant));
               });
}

void show_model(const Services& services, const Call& call) {
  answer_after(&Relay::await_catalog, services, call,
               [&model = *services.model, tenant = call.caller.tenant,
                name = call.request.path.substr(kModelPrefix.size())](const Relay& relay) {
                 return json_response(model_json(model, relay.catalog().find_model(tenant, name)));
               });
}

void show_cluster(const Services& services, const Call& call) {
  answer_after(&Relay::refresh_status, services, call, [](const Relay& relay) {
    return json_response(cluster_json(relay.status(), relay.catalog()));
  });
}

std::string read_line(const Field& field, size_t max_bytes) {
  const std::string_view text = *field.required().text(max_bytes);
  if (text.empty() || std::ranges::any_of(text, [](unsigned char c) { return c < ' '; })) {
    field.expected("a string that is not empty and has no control characters");
  }
  return std::string(text);
}

void change_catalog(const Services& services, const Call& call, Relay::AdapterCall change) {
  services.link.post([exchange = call.exchange, change = std::move(change)](Relay& relay, Time now) {
    const auto on_reply = [exchange](const messages::AdapterReply& reply) {
      exchange->reply(reply.status == 200 ? http::Response{.body = reply.message + "\n"}
                                          : ApiError(reply.status, reply.message).response());
    };
    relay.call(change, on_reply, now);
  });
}

void load_adapter(const Services& services, const Call& call) {
  const Query none(call.request, {});  // A misspelt tenant would share the adapter.
  const Field body = body_of(services, call);
  const std::string name = read_line(body["lora_name"], kMaxNameBytes);
  if (name.find_first_of(",@:") != std::string::npos)
    body["lora_name"].expected("a name with no comma, @ or colon");
  if (name == services.model->name)
    body["lora_name"].refuse(json_string(name) + " is taken by the base model");
  change_catalog(
      services, call,
      messages::AddAdapter{.name = name,
                           .path = read_line(body["lora_path"], kMaxPathBytes),
                           .replace = body["load_inplace"].flag().value_or(false),
                           .private_gateway = services.is_private,
                           .qkv_layout = std::string(body["qkv_layout"].text(kMaxNameBytes).value_or("")),
                           .tenant = call.caller.tenant});
}

void unload_adapter(const Services& services, const Call& call) {
  const Query none(call.request, {});
  change_catalog(
      services, call,
      messages::RemoveAdapter{.name = read_line(body_of(services, call)["lora_name"], kMaxNameBytes),
                              .tenant = call.caller.tenant});
}

void merge_adapters(const Services& services, const Call& call) {
  if (!call.caller.tenant.empty()) throw ApiError(400, "only shared adapters can be merged", "tenant");
  const Field body = body_of(services, call);
  change_catalog(services, call,
                 messages::SetMerge{.replica = read_line(body["replica"], kMaxNameBytes),
                                    .stack = read_line(body["adapters"], kMaxPathBytes)});
}

void unmerge_adapters(const Services& services, const Call& call) {
  change_catalog(services, call,
                 messages::SetMerge{.replica = read_line(body_of(services, call)["replica"], kMaxNameBytes)});
}

void drain_replica(const Services& services, const Call& call) {
  const Field body = body_of(services, call);
  const messages::DrainReplica drain{.replica = read_line(body["replica"], kMaxNameBytes),
                                     .undo = body["undo"].flag().value_or(false)};
  services.link.post([exchange = call.exchange, drain](Relay& relay, Time now) {
    const auto on_reply = [exchange, drain](const messages::AdapterReply& reply) {
      if (reply.status != 200) return exchange->reply(ApiError(reply.status, reply.message).response());
      exchange->reply(
          json_response(fmt::format(R"({{"object":"drain","replica":{},"state":"{}"}})",
                                    json_string(drain.replica), drain.undo ? "ready" : "drained")));
    };
    relay.call(drain, on_reply, now);
  });
}

constexpr Route kRoutes[] = {
    {"POST", "/v1/completions", complete_text},
    {"POST", "/v1/chat/completions", complete_chat},
    {"GET", "/v1/models", list_models},
    {"GET", kModelPrefix, show_model},
    {"GET", kOpenapiPath, show_openapi},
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
    {"GET", "/v1/usage", show_usage},
    {.method = "POST", .path = "/v1/files", .serve = upload_file, .streams_body = true},
    {"GET", "/v1/files", list_files},
    {"GET", kFilePrefix, show_file},
    {"DELETE", kFilePrefix, delete_file},
    {"POST", "/v1/batches", create_batch},
    {"GET", "/v1/batches", list_batches},
    {"GET", kBatchPrefix, show_batch},
    {"POST", kBatchPrefix, cancel_batch},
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
};

}  // namespace

std::span<const Route> api_routes() { return kRoutes; }

Field body_of(const Services& services, const Call& call) {
  return Field::parse_object(call.request.body, services.settings.max_json_depth);
}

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
