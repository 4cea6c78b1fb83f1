// Lists models and replicas.
#include "gateway/listings.h"

#include <fmt/format.h>

#include "gateway/adapter_json.h"
#include "gateway/json_text.h"

namespace lorafleet::gateway {
namespace {

std::string replica_json(const messages::ReplicaStatus& replica) {
  std::string members;
  const auto add = [&](std::string_view name, const auto& value) {
    append_item(members, fmt::format(R"("{}":{})", name, value));
  };
  add("id", json_string(replica.id));
  add("state", json_string(replica.state));
  add("device", json_string(replica.device));
  add("dtype", json_string(replica.dtype));
  add("tp", replica.tp);
  add("max_running", replica.max_running);
  add("running", replica.running);
  add("waiting", replica.waiting);
  add("page_tokens", replica.page_tokens);
  add("total_pages", replica.total_pages);
  add("free_pages", replica.free_pages);
  add("kv_pages", replica.kv_pages);
  add("adapter_pages", replica.adapter_pages);
  add("resident_adapters", replica.resident_adapters);
  add("steps", replica.steps);
  add("rows", replica.rows);
  add("segments", replica.segments);
  add("preemptions", replica.preemptions);
  add("adapter_loads", replica.adapter_loads);
  add("adapter_evictions", replica.adapter_evictions);
  add("cached_pages", replica.cached_pages);
  add("prefix_hit_tokens", replica.prefix_hit_tokens);
  add("merge", text_or_null(replica.merge));
  add("merge_error", text_or_null(replica.merge_error));
  return "{" + members + "}";
}

std::string quarantined_json(const messages::Quarantined& held, const Catalog& catalog) {
  std::vector<std::string> names;
  for (const messages::CatalogEntry* entry : catalog.entries_of(held.digest)) {
    if (entry->tenant.empty() || entry->tenant == held.tenant) names.push_back(entry->name);
  }
  std::ranges::sort(names);
  return fmt::format(R"({{"tenant":{},"digest":{},"adapters":{}}})", text_or_null(held.tenant),
                     text_or_null(held.digest), json_strings(names));
}

}  // namespace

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

std::string models_json(const ServedModel& model, const Catalog& catalog, const std::string& tenant) {
  std::string models = model_json(model, std::nullopt);
  for (const std::string_view name : catalog.names_for(tenant)) {
    const messages::CatalogEntry& entry = *catalog.find_serving(tenant, name);
    const messages::AdapterVersion* active = entry.find(entry.active);
    if (active != nullptr && !entry.disabled && active->summary.error.empty())
      append_item(models, model_json(model, NamedVersion{entry, *active}));
  }
  return fmt::format(R"({{"object":"list","data":[{}]}})", models);
}

std::string cluster_json(const std::optional<messages::ClusterStatus>& status, const Catalog& catalog) {
  const messages::ClusterStatus cluster = status.value_or(messages::ClusterStatus{});
  std::string replicas;
  for (const messages::ReplicaStatus& replica : cluster.replicas)
    append_item(replicas, replica_json(replica));
  std::string quarantined;
  for (const messages::Quarantined& held : cluster.quarantined)
    append_item(quarantined, quarantined_json(held, catalog));
  return fmt::format(
      R"({{"scheduler_connected":{},"replicas":[{}],"unplaced":{},"max_adapters":{},)"
      R"("desired_replicas":{},"failovers":{},"lost_replicas":{},"background":{},"job_lines":{},)"
      R"("quarantined":[{}]}})",
      status.has_value(), replicas, cluster.unplaced, cluster.max_adapters, cluster.desired_replicas,
      cluster.failovers, cluster.lost_replicas, cluster.background, cluster.job_lines, quarantined);
}

}  // namespace lorafleet::gateway
