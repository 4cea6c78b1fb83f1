// Answers from the gateway's mirror of the catalog.
#include "gateway/routes/models.h"

#include <fmt/format.h>

#include "gateway/api/json_text.h"
#include "gateway/routes/adapters_json.h"
#include "gateway/routes/listing.h"

namespace lorafleet::gateway {
namespace {

// The base, as `base_id`, if there is no adapter. Only an operator is shown the server's paths.
std::string model_json(const ServedModel& model, const std::optional<NamedVersion>& adapter, Role role,
                       const std::string& base_id = {}) {
  const std::string shared =
      fmt::format(R"("object":"model","owned_by":"lorafleet","max_model_len":{})", model.context_length);
  if (!adapter) {
    const bool hides_root = role != Role::kOperator && model.folder == model.root;
    return fmt::format(R"({{"id":{},{},"created":{},"root":{},"parent":null}})", json_string(base_id), shared,
                       model.created_s, json_string(hides_root ? model.name : model.root));
  }
  return fmt::format(R"({{"id":{},{},"created":{},"root":{},"parent":{},"version":{},"digest":{}}})",
                     json_string(adapter->entry.name), shared, adapter->version.created_s,
                     json_string(source_of(*adapter, role == Role::kOperator)), json_string(model.name),
                     adapter->version.number, json_string(adapter->version.digest));
}

}  // namespace

void list_models(const Services& services, const Call& call) {
  const ServedModel& model = *services.model;
  const Role role = call.caller.role;
  const auto item_of = [&model, role](const messages::CatalogEntry& entry) {
    const messages::AdapterVersion* active = find_version(entry, entry.active);
    const bool is_served = active != nullptr && !entry.disabled && active->summary.error.empty();
    return is_served ? model_json(model, NamedVersion{entry, *active}, role) : "";
  };
  Listing listing{.of = CatalogMirror::Range::Of::kServing, .item_of = item_of};
  listing.first_items.push_back({model.name, model_json(model, std::nullopt, role, model.name)});
  for (const std::string& alias : model.aliases)
    listing.first_items.push_back({alias, model_json(model, std::nullopt, role, alias)});
  services.link.post([start = prepare_listing(services, call), listing](Relay& relay, Time now) {
    relay.await_catalog([start, listing] { start(listing); }, now);
  });
}

void show_model(const Services& services, const Call& call) {
  answer_after(
      &Relay::await_catalog, services, call,
      [&model = *services.model, caller = call.caller,
       name = call.request.path.substr(kModelPrefix.size())](const Relay& relay) {
        return json_response(model_json(
            model, relay.catalog().find_model(caller.tenant, model.without_alias(name)), caller.role, name));
      });
}

}  // namespace lorafleet::gateway
