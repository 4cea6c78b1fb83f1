// The cluster's status, draining, and usage.
#include <algorithm>

#include "sdk/bodies.h"
#include "sdk/connection.h"
#include "sdk/json.h"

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
    }
    return cluster;
  });
}

std::optional<Drain> read_drain(std::string_view body) {
  return read(body, [](const Json& json) {
    return Drain{json.at("replica").get<std::string>(), json.at("state").get<std::string>(), text_of(json)};
  });
}

UsageRow usage_row_from(const Json& json) {
  UsageRow row{.hour = json.at("hour").get<std::string>(), .json = text_of(json)};
  take(json, "start_time", row.start_s);
  take(json, "tenant", row.tenant);
  take(json, "adapter", row.adapter);
  take(json, "requests", row.counts.requests);
  take(json, "prompt_tokens", row.counts.prompt_tokens);
  take(json, "cached_tokens", row.counts.cached_tokens);
  take(json, "completion_tokens", row.counts.completion_tokens);
  return row;
}

struct UsagePage {
  std::vector<UsageRow> rows;
  std::string next;  // Empty after the last.
};

std::optional<UsagePage> read_usage_page(std::string_view body) {
  return read(body, [](const Json& json) {
    UsagePage page;
    for (const Json& row : json.at("data")) page.rows.push_back(usage_row_from(row));
    take(json, "next_page", page.next);
    return page;
  });
}

}  // namespace

Usage Client::usage(const UsageQuery& query) {
  Usage usage;
  UsagePage page;
  do {
    std::string target = "/v1/usage";
    add_parameter(target, "start", query.start);
    add_parameter(target, "end", query.end);
    add_parameter(target, "adapter", query.adapter);
    add_parameter(target, "page", page.next);
    page = connection_->ask({.target = target}, read_usage_page);
    std::ranges::move(page.rows, std::back_inserter(usage.rows));
  } while (!page.next.empty());
  for (const UsageRow& row : usage.rows) usage.total += row.counts;
  return usage;
}

Cluster Client::cluster() { return connection_->ask({.target = "/v1/cluster"}, read_cluster); }

Drain Client::drain(const std::string& replica) {
  JsonBody body(text_of({{"replica", replica}}));
  return connection_->ask({.method = "POST", .target = "/v1/cluster/drain", .body = &body}, read_drain);
}

Drain Client::undrain(const std::string& replica) {
  JsonBody body(text_of({{"replica", replica}, {"undo", true}}));
  return connection_->ask({.method = "POST", .target = "/v1/cluster/drain", .body = &body}, read_drain);
}

}  // namespace lorafleet::sdk
