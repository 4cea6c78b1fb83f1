// Reads come from the gateway's mirror, which a change reaches before its reply does.
#include "gateway/routes/adapters.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <climits>
#include <nlohmann/json.hpp>

#include "gateway/api/json_text.h"
#include "gateway/api/query.h"
#include "gateway/link/transfers.h"
#include "gateway/routes/adapters_json.h"
#include "gateway/routes/listing.h"

namespace lorafleet::gateway {
namespace {

using messages::CallReply;
using messages::CatalogEntry;
using Exchange = std::shared_ptr<http::Exchange>;

std::string name_in(const Call& call) { return call.request.path.substr(kAdapterPrefix.size()); }

const CatalogEntry& find_entry(const CatalogMirror& catalog, const std::string& tenant,
                               std::string_view name) {
  if (const CatalogEntry* entry = catalog.find(tenant, name)) return *entry;
  throw ApiError(404, fmt::format("the adapter {} does not exist{}", json_string(clipped(name, 300)),
                                  catalog.suggestion_for(tenant, name)));
}

Residency residency_for(const Caller& caller, const Relay& relay) {
  return caller.role == Role::kOperator ? Residency(relay.status()) : Residency();
}

// Calls `answer` on the relay's thread; for an operator, once the replicas' status is fresh. Without a
// scheduler the mirror may be empty or stale, so that is a 503.
void with_catalog(const Services& services, const Call& call,
                  std::function<void(const CatalogMirror&, const Residency&)> answer) {
  services.link.post(
      [exchange = call.exchange, caller = call.caller, answer = std::move(answer)](Relay& relay, Time now) {
        const Relay::Done run = [&relay, exchange, caller, answer] {
          try {
            if (!relay.linked()) throw ApiError(503, "no scheduler is connected");
            answer(relay.catalog(), residency_for(caller, relay));
          } catch (const std::exception& error) {
            exchange->reply(ApiError::from(error).response());
          }
        };
        const Relay::Done refresh_and_run = [&relay, run] { relay.refresh_status(run, Time::clock::now()); };
        relay.await_catalog(caller.role == Role::kOperator ? refresh_and_run : run, now);
      });
}

enum class Shown : uint8_t { kNamed, kAdded };

// The entries are read before the status is asked for, as another call may change them meanwhile.
void reply_with_entry(Relay& relay, const Exchange& exchange, const Caller& caller, const CallReply& reply,
                      Shown shown, const std::string& version = {}) {
  if (reply.status != 200) return exchange->reply(ApiError(reply.status, reply.message).response());
  const CatalogMirror::Entries& entries = relay.catalog().entries();
  std::vector<std::string> added;
  for (const std::string& name : reply.changed) {
    const CatalogEntry& entry = entries.at({caller.tenant, name});
    if (shown == Shown::kAdded) added.push_back(NamedVersion{entry, entry.versions.back()}.id());
  }
  const auto answer = [&relay, exchange, caller, shown, added, version,
                       entry = entries.at({caller.tenant, reply.changed.at(0)})] {
    const messages::AdapterVersion* asked =
        shown == Shown::kAdded ? &entry.versions.back() : find_version(entry, version);
    const NamedVersion named{entry, asked != nullptr ? *asked : default_version(entry)};
    exchange->reply(json_response(adapter_json(named, residency_for(caller, relay), added)));
  };
  relay.refresh_status(answer, Time::clock::now());
}

std::vector<messages::Label> labels_in_query(const http::Request& request) {
  std::vector<messages::Label> labels;
  for (const auto& [name, pair] : request.parameters()) {
    if (name != "label") continue;
    const size_t equals = pair.find('=');
    if (equals == std::string::npos)
      throw ApiError(400, fmt::format("label must be KEY=VALUE, not {}", json_string(clipped(pair))),
                     "label");
    labels.push_back({pair.substr(0, equals), pair.substr(equals + 1)});
  }
  return labels;
}

// A name takes the settings that choose between its versions, and NAME@VERSION takes that version's remarks.
messages::ChangeAdapter read_change(const std::string& name, const Field& body) {
  constexpr size_t kMaxRemarkBytes = 4096;  // The scheduler has the exact limits.
  const std::vector<std::string> keys = body.keys();
  const bool names_version = name.find('@') != std::string::npos;
  for (const std::string& key : keys) {
    if (names_version) {
      require_known(key, {"note", "labels"}, "field");
    } else if (key == "note" || key == "labels") {
      body[key].refuse("belongs to a version: send it to /v1/adapters/NAME@VERSION");
    } else {
      require_known(key, {"active_version", "canary_version", "canary_share", "disabled"}, "field");
    }
  }
  messages::ChangeAdapter change{.name = name,
                                 .active = body["active_version"].integer(1, INT_MAX),
                                 .canary = body["canary_version"].integer(1, INT_MAX),
                                 .canary_share = body["canary_share"].number(0, 1),
                                 .disabled = body["disabled"].flag()};
  if (!change.canary && std::ranges::count(keys, "canary_version") > 0) change.canary = 0;
  if (std::ranges::count(keys, "note") > 0) change.note = body["note"].text(kMaxRemarkBytes).value_or("");
  if (body["labels"].present() && body["labels"].json().dump().size() > 4 * kMaxRemarkBytes)
    body["labels"].refuse("is too large");
  for (const std::string& key : body["labels"].keys())
    change.labels.push_back({key, std::string(body["labels"][key].text(kMaxRemarkBytes).value_or(""))});
  return change;
}

void require_no_tenant(const Call& call) {
  if (!call.caller.tenant.empty())
    throw ApiError(400, "a backup holds the adapters of all tenants, so this takes no tenant", "tenant");
}

}  // namespace

void list_adapters(const Services& services, const Call& call) {
  using enum CatalogMirror::Range::Of;
  with_catalog(
      services, call,
      [start = prepare_listing(services, call), all = Query(call.request).flag("all", false)](
          const CatalogMirror&, const Residency& residency) {
        start({.of = all ? kEveryTenant : kVisible, .item_of = [residency](const CatalogEntry& entry) {
                 return adapter_json({entry, default_version(entry)}, residency);
               }});
      });
}

void show_adapter(const Services& services, const Call& call) {
  with_catalog(services, call,
               [exchange = call.exchange, tenant = call.caller.tenant, name = name_in(call)](
                   const CatalogMirror& catalog, const Residency& residency) {
                 const size_t at = name.find('@');
                 const CatalogEntry& entry = find_entry(catalog, tenant, name.substr(0, at));
                 const NamedVersion shown{entry, at == std::string::npos
                                                     ? default_version(entry)
                                                     : existing_version(entry, name.substr(at + 1))};
                 exchange->reply(json_response(adapter_json(shown, residency)));
               });
}

void upload_adapter(const Services& services, const Call& call) {
  const Query query(call.request, {"activate", "qkv_layout", "ignore_unknown_keys", "keep", "note", "label"});
  messages::BeginUpload begin{.name = name_in(call),
                              .activate = query.flag("activate", true),
                              .qkv_layout = query.text("qkv_layout"),
                              .tenant = call.caller.tenant,
                              .ignore_unknown_keys = query.flag("ignore_unknown_keys", false),
                              .by = call.caller.who(),
                              .keep = static_cast<int>(query.integer("keep", 1, INT_MAX).value_or(0)),
                              .remarks = {query.text("note"), labels_in_query(call.request)}};
  if (services.model->without_alias(begin.name) == services.model->name)
    throw ApiError(400, fmt::format("the name {} is taken by the base model", json_string(begin.name)));
  const std::string_view length = call.request.header("content-length");
  std::from_chars(length.begin(), length.end(), begin.bytes);
  send_body(services.link, call.exchange, std::move(begin),
            [caller = call.caller](Relay& relay, const Exchange& exchange, const CallReply& reply) {
              reply_with_entry(relay, exchange, caller, reply, Shown::kAdded);
            });
}

void change_adapter(const Services& services, const Call& call) {
  const Query none(call.request, {});  // A misspelt tenant would change the shared name.
  messages::ChangeAdapter change = read_change(name_in(call), body_of(services, call));
  change.tenant = call.caller.tenant;
  change.by = call.caller.who();
  services.link.post([exchange = call.exchange, caller = call.caller, change](Relay& relay, Time now) {
    relay.call(
        change,
        [&relay, exchange, caller, name = change.name](const CallReply& reply) {
          const size_t at = name.find('@');
          reply_with_entry(relay, exchange, caller, reply, Shown::kNamed,
                           at == std::string::npos ? "" : name.substr(at + 1));
        },
        now);
  });
}

void delete_adapter(const Services& services, const Call& call) {
  const Query none(call.request, {});  // Such as ?version=2, which would otherwise delete every version.
  services.link.post(
      [exchange = call.exchange, caller = call.caller, name = name_in(call)](Relay& relay, Time now) {
        const auto on_reply = [exchange, name](const CallReply& reply) {
          exchange->reply(reply.status == 200
                              ? json_response(fmt::format(R"({{"object":"adapter","id":{},"deleted":true}})",
                                                          json_string(name)))
                              : ApiError(reply.status, reply.message).response());
        };
        relay.call(messages::RemoveAdapter{.name = name, .tenant = caller.tenant, .by = caller.who()},
                   on_reply, now);
      });
}

void back_up(const Services& services, const Call& call) {
  require_no_tenant(call);
  stream_backup(services.link, call.exchange);
}

void restore(const Services& services, const Call& call) {
  require_no_tenant(call);
  const messages::BeginRestore begin{.replace = Query(call.request, {"replace"}).flag("replace", false),
                                     .by = call.caller.who()};
  send_body(services.link, call.exchange, begin,
            [](Relay&, const Exchange& exchange, const CallReply& reply) {
              exchange->reply(json_response(fmt::format(
                  R"({{"object":"restore","restored":{},"unchanged":{},"left_out":{}}})",
                  json_strings(reply.changed), json_strings(reply.unchanged), json_strings(reply.left_out))));
            });
}

void load_adapter(const Services& services, const Call& call) {
  const Query none(call.request, {});  // A misspelt tenant would share the adapter.
  const Field body = body_of(services, call);
  const std::string name = read_line(body["lora_name"], kMaxNameBytes);
  if (name.find_first_of(",@:") != std::string::npos)
    body["lora_name"].expected("a name with no comma, @ or colon");
  if (services.model->without_alias(name) == services.model->name)
    body["lora_name"].refuse(json_string(name) + " is taken by the base model");
  change_catalog(
      services, call,
      messages::AddAdapter{.name = name,
                           .path = read_line(body["lora_path"], kMaxPathBytes),
                           .replace = body["load_inplace"].flag().value_or(false),
                           .private_gateway = services.is_private,
                           .qkv_layout = std::string(body["qkv_layout"].text(kMaxNameBytes).value_or("")),
                           .tenant = call.caller.tenant,
                           .by = call.caller.who(),
                           .keep = body["keep"].integer(1, INT_MAX).value_or(0)});
}

void unload_adapter(const Services& services, const Call& call) {
  const Query none(call.request, {});
  change_catalog(
      services, call,
      messages::RemoveAdapter{.name = read_line(body_of(services, call)["lora_name"], kMaxNameBytes),
                              .tenant = call.caller.tenant,
                              .by = call.caller.who()});
}

}  // namespace lorafleet::gateway
