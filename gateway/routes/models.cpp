// Answers from the gateway's mirror of the catalog.
#include "gateway/routes/models.h"

#include <fmt/format.h>

#include "gateway/api/json_text.h"

namespace lorafleet::gateway {
namespace {

// The base if there is no adapter.
std::string model_json(const ServedModel& model, const std::optional<NamedVersion>& adapter) {
  const std::string shared =
      fmt::format(R"("object":"model","owned_by":"lorafleet","max_model_len":{})", model.context_length);
  if (!adapter) {
    return fmt::format(R"({{"id":{},{},"created":{},"root":{},"parent":null}})", json_string(model.name),
                       shared, model.created_s, json_string(model.root));
  }
  return fmt::format(R"({{"id":{},{},"created":{},"root":{},"parent":{},"version":{},"digest":{}}})",
                     json_string(adapter->entry.name), shared, adapter->version.created_s,
                     json_string(adapter->version.source), json_string(model.name), adapter->version.number,
                     json_string(adapter->version.digest));
}

std::string models_json(const ServedModel& model, const CatalogMirror& catalog, const std::string& tenant) {
  std::string models = model_json(model, std::nullopt);
  for (const std::string_view name : catalog.names_for(tenant)) {
    const messages::CatalogEntry& entry = *catalog.find_serving(tenant, name);
    const messages::AdapterVersion* active = find_version(entry, entry.active);
    if (active != nullptr && !entry.disabled && active->summary.error.empty())
      append_item(models, model_json(model, NamedVersion{entry, *active}));
  }
  return fmt::format(R"({{"object":"list","data":[{}]}})", models);
}

}  // namespace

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

}  // namespace lorafleet::gateway
