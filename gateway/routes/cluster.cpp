// Each of these asks the scheduler.
#include "gateway/routes/cluster.h"

#include <fmt/format.h>

#include <algorithm>

#include "gateway/api/json_text.h"
#include "gateway/api/query.h"
#include "gateway/routes/adapters_json.h"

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
  add("draft_tokens", replica.draft_tokens);
  add("accepted_tokens", replica.accepted_tokens);
  add("merge", text_or_null(replica.merge));
  add("merge_error", text_or_null(replica.merge_error));
  return "{" + members + "}";
}

std::string quarantined_json(const messages::Quarantined& held, const CatalogMirror& catalog) {
  std::vector<std::string> names;
  for (const messages::CatalogEntry* entry : catalog.entries_of(held.digest)) {
    if (entry->tenant.empty() || entry->tenant == held.tenant) names.push_back(entry->name);
  }
  std::ranges::sort(names);
  return fmt::format(R"({{"tenant":{},"digest":{},"adapters":{},"scope":"{}","seconds_left":{}}})",
                     text_or_null(held.tenant), text_or_null(held.digest), json_strings(names),
                     held.whole_adapter ? "adapter" : "request", held.seconds_left);
}

std::string traffic_json(const Traffic& traffic) {
  return fmt::format(
      R"({{"id":"{:08x}","prompt_tokens":{},"generated_tokens":{},"first_tokens":{},"first_token_seconds":{},)"
      R"("next_tokens":{},"next_token_seconds":{}}})",
      traffic.gateway_id, traffic.prompt_tokens, traffic.generated_tokens, traffic.first_token.count,
      traffic.first_token.seconds, traffic.next_token.count, traffic.next_token.seconds);
}

// `status` is nullopt without a scheduler.
std::string cluster_json(const std::optional<messages::ClusterStatus>& status, const CatalogMirror& catalog,
                         const Traffic& traffic) {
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
      R"("quarantined":[{}],"gateway":{}}})",
      status.has_value(), replicas, cluster.unplaced, cluster.max_adapters, cluster.desired_replicas,
      cluster.failovers, cluster.lost_replicas, cluster.background, cluster.job_lines, quarantined,
      traffic_json(traffic));
}

}  // namespace

void show_cluster(const Services& services, const Call& call) {
  answer_after(&Relay::refresh_status, services, call, [&metrics = services.metrics](const Relay& relay) {
    return json_response(cluster_json(relay.status(), relay.catalog(), metrics.traffic()));
  });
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

void lift_quarantine(const Services& services, const Call& call) {
  const Query none(call.request, {});
  const Field body = body_of(services, call);
  for (const std::string& key : body.keys()) require_known(key, {"adapter"}, "field");
  const std::string name = body["adapter"].present() ? read_line(body["adapter"], kMaxNameBytes) : "";
  services.link.post([&services, call, name](Relay& relay, Time) {
    messages::LiftQuarantine lift{.tenant = call.caller.tenant};
    for (const auto& [id, entry] : relay.catalog().entries()) {
      if (entry.name != name) continue;
      for (const messages::AdapterVersion& version : entry.versions) lift.digests.push_back(version.digest);
    }
    if (name.empty() || !lift.digests.empty()) return change_catalog(services, call, lift);
    call.exchange->reply(
        ApiError(404, fmt::format("the adapter {} does not exist", json_string(name)), "adapter").response());
  });
}

void drain_replica(const Services& services, const Call& call) {
  const Field body = body_of(services, call);
  const messages::DrainReplica drain{.replica = read_line(body["replica"], kMaxNameBytes),
                                     .undo = body["undo"].flag().value_or(false)};
  services.link.post([exchange = call.exchange, drain](Relay& relay, Time now) {
    const auto on_reply = [exchange, drain](const messages::CallReply& reply) {
      if (reply.status != 200) return exchange->reply(ApiError(reply.status, reply.message).response());
      exchange->reply(
          json_response(fmt::format(R"({{"object":"drain","replica":{},"state":"{}"}})",
                                    json_string(drain.replica), drain.undo ? "ready" : "drained")));
    };
    relay.call(drain, on_reply, now);
  });
}

}  // namespace lorafleet::gateway
