// Names the gateway's metrics and fills them.
#include "gateway/metrics.h"

#include <fmt/format.h>
#include <prometheus/counter.h>
#include <prometheus/histogram.h>
#include <prometheus/registry.h>

#include "monitoring/exposition.h"

namespace lorafleet::gateway {
namespace {

using messages::ClusterStatus;
using messages::ReplicaStatus;
using monitoring::Exposition;

void add_replica(const ReplicaStatus& replica, Exposition& out) {
  const auto gauge = [&](const std::string& name, const std::string& help, double value) {
    out.gauge("lorafleet_replica_" + name, help, value, {{"replica", replica.id}});
  };
  const auto counter = [&](const std::string& name, const std::string& help, double value) {
    out.counter("lorafleet_replica_" + name + "_total", help, value, {{"replica", replica.id}});
  };
  const auto pages = [&](const std::string& use, double value) {
    out.gauge("lorafleet_replica_pages", "Pages of the pool, by use.", value,
              {{"replica", replica.id}, {"use", use}});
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

std::string names_of(const std::vector<std::string>& digests, const Catalog& catalog) {
  return fmt::format("{}", fmt::join(catalog.names_of(digests), ","));
}

// What Kubernetes inference gateways route by.
void add_vllm_gauges(const ClusterStatus& status, const Catalog& catalog, int parked, Exposition& out) {
  double running = 0;
  double waiting = status.unplaced + parked;
  double kv_pages = 0;
  double pages = 0;
  for (const ReplicaStatus& replica : status.replicas) {
    running += replica.running;
    waiting += replica.waiting;
    kv_pages += replica.kv_pages;
    pages += replica.total_pages;
  }
  out.gauge("vllm:num_requests_running", "Requests that run on any replica.", running);
  out.gauge("vllm:num_requests_waiting", "Requests that wait for a scheduler, a replica or pages.", waiting);
  out.gauge("vllm:kv_cache_usage_perc", "The share of all pages that hold KV, from 0 to 1.",
            pages > 0 ? kv_pages / pages : 0);
  out.gauge("vllm:lora_requests_info", "The adapters in use; the value is the time of the report.",
            Metrics::Seconds(std::chrono::system_clock::now().time_since_epoch()).count(),
            {{"max_lora", std::to_string(status.max_adapters)},
             {"running_lora_adapters", names_of(status.running_digests, catalog)},
             {"waiting_lora_adapters", names_of(status.waiting_digests, catalog)}});
}

}  // namespace

struct Metrics::Series {
  prometheus::Family<prometheus::Counter>& counters(const std::string& name, const std::string& help) {
    return prometheus::BuildCounter().Name(name).Help(help).Register(registry);
  }

  prometheus::Histogram& histogram(const std::string& name, const std::string& help) {
    const prometheus::Histogram::BucketBoundaries seconds = {
        0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 50, 100, 250};
    return prometheus::BuildHistogram().Name(name).Help(help).Register(registry).Add({}, seconds);
  }

  prometheus::Registry registry;
  prometheus::Family<prometheus::Counter>& requests = counters(
      "lorafleet_requests_total", "Completion and chat requests, by how they ended; 499 if the client left.");
  prometheus::Counter& prompt_tokens =
      counters("lorafleet_prompt_tokens_total", "Prompt tokens taken.").Add({});
  prometheus::Counter& generated_tokens =
      counters("lorafleet_generated_tokens_total", "Tokens generated.").Add({});
  prometheus::Counter& resumed =
      counters("lorafleet_resumed_requests_total", "Choices submitted again after the link broke.").Add({});
  prometheus::Histogram& first_token = histogram("lorafleet_time_to_first_token_seconds",
                                                 "From a request's arrival to a choice's first token.");
  prometheus::Histogram& next_token =
      histogram("lorafleet_time_between_tokens_seconds", "Between a choice's tokens.");
  prometheus::Histogram& duration =
      histogram("lorafleet_request_duration_seconds", "From arrival to the end of a request that succeeds.");
};

Metrics::Metrics() : series_(std::make_unique<Series>()) { series_->requests.Add({{"status", "200"}}); }

Metrics::~Metrics() = default;

void Metrics::count_request(int status) {
  series_->requests.Add({{"status", std::to_string(status)}}).Increment();
}
void Metrics::count_prompt_tokens(int64_t count) { series_->prompt_tokens.Increment(count); }
void Metrics::count_generated_tokens(int count) { series_->generated_tokens.Increment(count); }
void Metrics::count_resumed() { series_->resumed.Increment(); }
void Metrics::time_first_token(Seconds time) { series_->first_token.Observe(time.count()); }
void Metrics::time_next_token(Seconds time) { series_->next_token.Observe(time.count()); }
void Metrics::time_request(Seconds time) { series_->duration.Observe(time.count()); }

std::string Metrics::text(const std::optional<ClusterStatus>& status, const Catalog& catalog,
                          int parked) const {
  const ClusterStatus cluster = status.value_or(ClusterStatus{});
  Exposition out;
  out.include(series_->registry);
  out.gauge("lorafleet_scheduler_connected", "1 while the link to the scheduler is up.", status ? 1 : 0);
  out.gauge("lorafleet_replicas", "Replicas that the scheduler knows.", cluster.replicas.size());
  out.gauge("lorafleet_adapters", "Adapters in the catalog.", catalog.entries().size());
  for (const ReplicaStatus& replica : cluster.replicas) add_replica(replica, out);
  add_vllm_gauges(cluster, catalog, parked, out);
  return out.text();
}

}  // namespace lorafleet::gateway
