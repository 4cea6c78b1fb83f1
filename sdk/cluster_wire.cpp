// The JSON of the cluster's status, of draining, and of usage.
#include "sdk/json.h"
#include "sdk/wire.h"

namespace lorafleet::sdk {
namespace {

Replica replica_from(const Json& json) {
  Replica replica{.id = json.at("id").get<std::string>(), .state = json.at("state").get<std::string>()};
  take(json, "device", replica.device);
  take(json, "dtype", replica.dtype);
  take(json, "tp", replica.tp);
  take(json, "running", replica.running);
  take(json, "waiting", replica.waiting);
  take(json, "total_pages", replica.total_pages);
  take(json, "free_pages", replica.free_pages);
  take(json, "kv_pages", replica.kv_pages);
  take(json, "adapter_pages", replica.adapter_pages);
  take(json, "resident_adapters", replica.resident_adapters);
  take(json, "merge", replica.merge);
  take(json, "merge_error", replica.merge_error);
  return replica;
}

UsageRow usage_row_from(const Json& json) {
  UsageRow row{.hour = json.at("hour").get<std::string>(), .json = text_of(json)};
  take(json, "start_time", row.start_s);
  take(json, "tenant", row.tenant);
  take(json, "adapter", row.adapter);
  take(json, "versions", row.versions);
  take(json, "requests", row.counts.requests);
  take(json, "prompt_tokens", row.counts.prompt_tokens);
  take(json, "cached_tokens", row.counts.cached_tokens);
  take(json, "completion_tokens", row.counts.completion_tokens);
  return row;
}

}  // namespace

std::optional<Cluster> read_cluster(std::string_view body) {
  return read(body, [](const Json& json) {
    Cluster cluster{.json = text_of(json)};
    for (const Json& replica : json.at("replicas")) cluster.replicas.push_back(replica_from(replica));
    take(json, "scheduler_connected", cluster.scheduler_connected);
    take(json, "desired_replicas", cluster.desired_replicas);
    take(json, "unplaced", cluster.unplaced);
    take(json, "job_lines", cluster.job_lines);
    take(json, "failovers", cluster.failovers);
    take(json, "lost_replicas", cluster.lost_replicas);
    for (const Json& entry : member(json, "quarantined")) {
      Quarantined& quarantined = cluster.quarantined.emplace_back();
      take(entry, "tenant", quarantined.tenant);
      take(entry, "digest", quarantined.digest);
      take(entry, "adapters", quarantined.adapters);
      take(entry, "scope", quarantined.scope);
      take(entry, "seconds_left", quarantined.seconds_left);
      quarantined.json = text_of(entry);
    }
    return cluster;
  });
}

std::string write_lift(const std::string& adapter) {
  return text_of(adapter.empty() ? Json::object() : Json{{"adapter", adapter}});
}

std::optional<Drain> read_drain(std::string_view body) {
  return read(body, [](const Json& json) {
    return Drain{json.at("replica").get<std::string>(), json.at("state").get<std::string>(), text_of(json)};
  });
}

std::optional<UsagePage> read_usage_page(std::string_view body) {
  return read(body, [](const Json& json) {
    UsagePage page;
    for (const Json& row : json.at("data")) page.rows.push_back(usage_row_from(row));
    take(json, "next_page", page.next);
    return page;
  });
}

std::string write_drain(const std::string& replica, bool undo) {
  Json json = {{"replica", replica}};
  if (undo) json["undo"] = true;
  return text_of(json);
}

}  // namespace lorafleet::sdk
