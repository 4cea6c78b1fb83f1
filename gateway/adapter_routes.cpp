// Reads come from the gateway's mirror, which a change reaches before its reply does.
#include "gateway/adapter_routes.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <climits>

#include "gateway/adapter_json.h"
#include "gateway/json_text.h"
#include "gateway/transfers.h"

namespace lorafleet::gateway {
namespace {

using messages::AdapterReply;
using messages::CatalogEntry;
using Exchange = std::shared_ptr<http::Exchange>;

std::string name_in(const Call& call) { return call.request.path.substr(kAdapterPrefix.size()); }

// A misspelt `activate` must not put a version into service, so what is not known is refused.
void require_known(const std::string& given, std::initializer_list<std::string_view> known,
                   std::string_view what) {
  if (std::ranges::find(known, given) != known.end()) return;
  throw ApiError(400,
                 fmt::format("there is no {} {} here; this takes {}", what, json_string(clipped(given)),
                             known.size() == 0 ? "none" : fmt::to_string(fmt::join(known, ", "))),
                 clipped(given));
}

class Query {
 public:
  Query(const Call& call, std::initializer_list<std::string_view> known) {
    for (auto& [name, value] : call.request.parameters()) {
      require_known(name, known, "query parameter");
      values_[name] = std::move(value);
    }
  }

  std::string text(const std::string& name) const { return values_.contains(name) ? values_.at(name) : ""; }

  bool flag(const std::string& name, bool if_absent) const {
    if (!values_.contains(name)) return if_absent;
    const std::string& value = values_.at(name);
    if (value == "true" || value == "True" || value == "1") return true;
    if (value == "false" || value == "False" || value == "0") return false;
    throw ApiError(400, fmt::format("{} must be true or false, not {}", name, json_string(clipped(value))),
                   name);
  }

 private:
  std::map<std::string, std::string> values_;
};

const CatalogEntry& find_entry(const Catalog& catalog, std::string_view name) {
  const auto found = catalog.entries().find(name);
  if (found != catalog.entries().end()) return found->second;
  throw ApiError(404, fmt::format("the adapter {} does not exist", json_string(clipped(name, 300))));
}

// Answers on the relay's thread, once the replicas' status is fresh. Without a scheduler the mirror may be
// empty or stale, so that is a 503.
void answer_from_catalog(const Services& services, const Call& call,
                         std::function<std::string(const Catalog&, const Residency&)> json_of) {
  services.link.post([exchange = call.exchange, json_of = std::move(json_of)](Relay& relay, Time now) {
    const auto answer = [&relay, exchange, json_of] {
      try {
        if (!relay.linked()) throw ApiError(503, "no scheduler is connected");
        exchange->reply(json_response(json_of(relay.catalog(), Residency(relay.status()))));
      } catch (const std::exception& error) {
        exchange->reply(ApiError::from(error).response());
      }
    };
    relay.await_catalog([&relay, answer] { relay.refresh_status(answer, Time::clock::now()); }, now);
  });
}

enum class Shown : uint8_t { kActive, kAdded };

// The entries are read before the status is asked for, as another call may change them meanwhile.
void reply_with_entry(Relay& relay, const Exchange& exchange, const AdapterReply& reply, Shown shown) {
  if (reply.status != 200) return exchange->reply(ApiError(reply.status, reply.message).response());
  const Catalog::Entries& entries = relay.catalog().entries();
  std::vector<std::string> added;
  for (const std::string& name : reply.changed) {
    const CatalogEntry& entry = entries.at(name);
    if (shown == Shown::kAdded) added.push_back(NamedVersion{entry, entry.versions.back()}.id());
  }
  const auto answer = [&relay, exchange, shown, added, entry = entries.at(reply.changed.at(0))] {
    const NamedVersion named{entry, shown == Shown::kAdded ? entry.versions.back() : default_version(entry)};
    exchange->reply(json_response(adapter_json(named, Residency(relay.status()), added)));
  };
  relay.refresh_status(answer, Time::clock::now());
}

}  // namespace

void list_adapters(const Services& services, const Call& call) {
  answer_from_catalog(services, call, adapters_json);
}

void show_adapter(const Services& services, const Call& call) {
  answer_from_catalog(
      services, call, [name = name_in(call)](const Catalog& catalog, const Residency& residency) {
        const size_t at = name.find('@');
        const CatalogEntry& entry = find_entry(catalog, name.substr(0, at));
        return adapter_json({entry, at == std::string::npos ? default_version(entry)
                                                            : find_version(entry, name.substr(at + 1))},
                            residency);
      });
}

void upload_adapter(const Services& services, const Call& call) {
  const Query query(call, {"activate", "qkv_layout"});
  messages::BeginUpload begin{.name = name_in(call),
                              .activate = query.flag("activate", true),
                              .qkv_layout = query.text("qkv_layout")};
  if (begin.name == services.model->name)
    throw ApiError(400, fmt::format("the name {} is taken by the base model", json_string(begin.name)));
  const std::string_view length = call.request.header("content-length");
  std::from_chars(length.begin(), length.end(), begin.bytes);
  send_body(services.link, call.exchange, std::move(begin),
            [](Relay& relay, const Exchange& exchange, const AdapterReply& reply) {
              reply_with_entry(relay, exchange, reply, Shown::kAdded);
            });
}

void change_adapter(const Services& services, const Call& call) {
  const Field body = Field::parse_object(call.request.body, services.settings.max_json_depth);
  const std::vector<std::string> keys = body.keys();
  for (const std::string& key : keys)
    require_known(key, {"active_version", "canary_version", "canary_share", "disabled"}, "field");
  messages::ChangeAdapter change{.name = name_in(call),
                                 .active = body["active_version"].integer(1, INT_MAX),
                                 .canary = body["canary_version"].integer(1, INT_MAX),
                                 .canary_share = body["canary_share"].number(0, 1),
                                 .disabled = body["disabled"].flag()};
  if (!change.canary && std::ranges::count(keys, "canary_version") > 0) change.canary = 0;
  services.link.post([exchange = call.exchange, change](Relay& relay, Time now) {
    relay.call(
        change,
        [&relay, exchange](const AdapterReply& reply) {
          reply_with_entry(relay, exchange, reply, Shown::kActive);
        },
        now);
  });
}

void delete_adapter(const Services& services, const Call& call) {
  const Query none(call, {});  // Such as ?version=2, which would otherwise delete every version.
  services.link.post([exchange = call.exchange, name = name_in(call)](Relay& relay, Time now) {
    const auto on_reply = [exchange, name](const AdapterReply& reply) {
      exchange->reply(reply.status == 200
                          ? json_response(fmt::format(R"({{"object":"adapter","id":{},"deleted":true}})",
                                                      json_string(name)))
                          : ApiError(reply.status, reply.message).response());
    };
    relay.call(messages::RemoveAdapter{.name = name}, on_reply, now);
  });
}

void back_up(const Services& services, const Call& call) { stream_backup(services.link, call.exchange); }

void restore(const Services& services, const Call& call) {
  const messages::BeginRestore begin{.replace = Query(call, {"replace"}).flag("replace", false)};
  send_body(services.link, call.exchange, begin,
            [](Relay&, const Exchange& exchange, const AdapterReply& reply) {
              exchange->reply(
                  json_response(fmt::format(R"({{"object":"restore","restored":{},"unchanged":{}}})",
                                            json_strings(reply.changed), json_strings(reply.unchanged))));
            });
}

}  // namespace lorafleet::gateway
