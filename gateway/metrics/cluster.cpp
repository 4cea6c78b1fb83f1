// Writes a ClusterStatus as series.
#include "gateway/metrics/cluster.h"

#include <algorithm>
#include <chrono>

namespace lorafleet::gateway {
namespace {

using messages::ClusterStatus;
using messages::ReplicaStatus;
using monitoring::Exposition;

// Of each of the two lists in vllm:lora_requests_info.
constexpr size_t kMaxListBytes = 16 << 10;

double sum_of(const ClusterStatus& status, int ReplicaStatus::* figure) {
  double sum = 0;
  for (const ReplicaStatus& replica : status.replicas) sum += replica.*figure;
  return sum;
}

void add_replica(const ReplicaStatus& replica, Exposition& out) {
  const std::string id = monitoring::label_of(replica.id);
  const auto gauge = [&](const std::string& name, const std::string& help, double value) {
    out.gauge("lorafleet_replica_" + name, help, value, {{"replica", id}});
  };
  const auto counter = [&](const std::string& name, const std::string& help, double value) {
    out.counter("lorafleet_replica_" + name + "_total", help, value, {{"replica", id}});
  };
  const auto pages = [&](const std::string& use, double value) {
    out.gauge("lorafleet_replica_pages", "Pages of the pool, by use.", value,
              {{"replica", id}, {"use", use}});
  };
  gauge("running_requests", "Requests that hold pages.", replica.running);
  gauge("waiting_requests", "Requests that wait for pages or a slot.", replica.waiting);
  gauge("resident_adapters", "Adapters in the pool.", replica.resident_adapters);
  gauge("cached_pages", "Free pages that still hold a cached prefix.", replica.cached_pages);
  gauge("merged", "1 while it has adapters merged into its weights, or is to.",
        replica.merge.empty() ? 0 : 1);
  pages("free", replica.free_pages);
  pages("kv", replica.kv_pages);
  pages("adapter", replica.adapter_pages);
  counter("steps", "Steps run.", replica.steps);
  counter("rows", "Rows in all steps.", replica.rows);
  counter("segments", "Segments in all steps.", replica.segments);
  counter("preemptions", "Requests that gave up their pages.", replica.preemptions);
  counter("adapter_loads", "Adapters copied into the pool.", replica.adapter_loads);
  counter("adapter_evictions", "Adapters evicted from the pool.", replica.adapter_evictions);
  counter("prefix_hit_tokens", "Prompt tokens that the prefix cache held.", replica.prefix_hit_tokens);
}

// As many whole names as fit.
std::string names_of(const std::vector<std::string>& digests, const CatalogMirror& catalog) {
  std::string list;
  size_t bytes = 0;
  for (const std::string_view name : catalog.names_of(digests)) {
    const std::string label = monitoring::label_of(name);
    bytes += monitoring::written_size(label) + 1;
    if (bytes > kMaxListBytes) break;
    list += list.empty() ? label : "," + label;
  }
  return list;
}

// What Kubernetes inference gateways route by.
void add_vllm_gauges(const ClusterStatus& status, const CatalogMirror& catalog, int parked, Exposition& out) {
  out.gauge("vllm:num_requests_running", "Requests that run on any replica.",
            sum_of(status, &ReplicaStatus::running));
  out.gauge("vllm:num_requests_waiting", "Requests that wait for a scheduler, a replica or pages.",
            sum_of(status, &ReplicaStatus::waiting) + status.unplaced + parked);
  out.gauge(
      "vllm:kv_cache_usage_perc", "The share of all pages that hold KV, from 0 to 1.",
      sum_of(status, &ReplicaStatus::kv_pages) / std::max(1.0, sum_of(status, &ReplicaStatus::total_pages)));
  out.gauge("vllm:lora_requests_info", "The adapters in use; the value is the time of the report.",
            std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count(),
            {{"max_lora", std::to_string(status.max_adapters)},
             {"running_lora_adapters", names_of(status.running_digests, catalog)},
             {"waiting_lora_adapters", names_of(status.waiting_digests, catalog)}});
}

void add_fleet(const ClusterStatus& status, Exposition& out) {
  const auto pages = [&](const std::string& use, double value) {
    out.gauge("lorafleet_pages", "Pages of all pools, by use.", value, {{"use", use}});
  };
  const double cached = sum_of(status, &ReplicaStatus::cached_pages);
  pages("kv", sum_of(status, &ReplicaStatus::kv_pages));
  pages("adapter", sum_of(status, &ReplicaStatus::adapter_pages));
  pages("prefix", cached);
  pages("empty", sum_of(status, &ReplicaStatus::free_pages) - cached);
  out.gauge("lorafleet_ready_replicas", "Replicas that take requests.",
            std::ranges::count(status.replicas, "ready", &ReplicaStatus::state));
  out.counter("lorafleet_draft_tokens_total", "Guessed tokens that a step verified.", status.draft_tokens);
  out.counter("lorafleet_accepted_tokens_total", "Guessed tokens that were right.", status.accepted_tokens);
}

}  // namespace

void add_cluster(const std::optional<ClusterStatus>& status, const CatalogMirror& catalog, int parked,
                 Exposition& out) {
  const ClusterStatus none;
  const ClusterStatus& cluster = status ? *status : none;
  out.gauge("lorafleet_scheduler_connected", "1 while the link to the scheduler is up.", status ? 1 : 0);
  out.gauge("lorafleet_replicas", "Replicas that the scheduler knows.", cluster.replicas.size());
  out.gauge("lorafleet_adapters", "Adapters in the catalog.", catalog.entries().size());
  add_vllm_gauges(cluster, catalog, parked, out);
  if (status) add_fleet(cluster, out);
  for (const ReplicaStatus& replica : cluster.replicas) out.if_room([&] { add_replica(replica, out); });
}

}  // namespace lorafleet::gateway
