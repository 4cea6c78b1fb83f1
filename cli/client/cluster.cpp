// `lorafleet status`, `drain`, `quarantine` and `usage`.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "cli/client/actions.h"
#include "cli/client/json.h"
#include "cli/client/terminal.h"
#include "cli/startup_report.h"

namespace lorafleet::cli::client {
namespace {

std::string share_of_pool(int64_t pages, const sdk::Replica& replica) {
  if (replica.total_pages == 0) return "";
  return fmt::format("{:.0f}%",
                     100.0 * static_cast<double>(pages) / static_cast<double>(replica.total_pages));
}

void print_replicas(const std::vector<sdk::Replica>& replicas) {
  std::vector<Row> rows = {{{"REPLICA", "STATE", "DEVICE", "DTYPE", "TP", "RUNNING", "WAITING", "ADAPTERS",
                             "POOL KV", "POOL LORA", "MERGED"}}};
  for (const sdk::Replica& replica : replicas) {
    rows.push_back({{replica.id, replica.state, replica.device, replica.dtype, std::to_string(replica.tp),
                     std::to_string(replica.running), std::to_string(replica.waiting),
                     std::to_string(replica.resident_adapters), share_of_pool(replica.kv_pages, replica),
                     share_of_pool(replica.adapter_pages, replica), replica.merge}});
    if (!replica.merge_error.empty()) rows.back().notes.push_back(replica.merge_error);
  }
  print_table(rows);
}

std::string what_is_barred(const sdk::Quarantined& held) {
  const std::string adapter =
      held.adapters.empty() ? held.digest : fmt::format("{}", fmt::join(held.adapters, ", "));
  return held.scope == "adapter" ? adapter : "a request to " + (adapter.empty() ? "the base" : adapter);
}

void print_cluster(const sdk::Cluster& cluster, size_t ready) {
  print_replicas(cluster.replicas);
  print_output("\n{} of {} ready, {} wanted; {} unplaced, {} to do\n", ready,
               counted(cluster.replicas.size(), "replica"), cluster.desired_replicas,
               counted(cluster.unplaced, "request"), counted(cluster.job_lines, "job line"));
  if (cluster.lost_replicas > 0) {
    print_output("{} lost and {} moved since the scheduler started\n",
                 counted(cluster.lost_replicas, "replica"), counted(cluster.failovers, "request"));
  }
  for (const sdk::Quarantined& held : cluster.quarantined)
    print_output("quarantined{}: {}\n", held.tenant.empty() ? "" : " for " + one_line(held.tenant),
                 one_line(what_is_barred(held)));
}

void print_usage(const sdk::Usage& usage, bool hourly) {
  std::map<std::tuple<int64_t, std::string, std::string>, sdk::UsageCounts> sums;
  for (const sdk::UsageRow& row : usage.rows)
    sums[{hourly ? row.start_s : 0, row.tenant, row.versions.empty() ? row.adapter : row.versions}] +=
        row.counts;

  std::vector<Row> rows = {
      {{"HOUR (UTC)", "TENANT", "ADAPTER", "REQUESTS", "PROMPT", "CACHED", "COMPLETION"}}};
  for (const auto& [key, counts] : sums) {
    const auto& [start_s, tenant, adapter] = key;
    rows.push_back({{format_time(start_s), tenant, adapter.empty() ? "(base)" : adapter,
                     std::to_string(counts.requests), std::to_string(counts.prompt_tokens),
                     std::to_string(counts.cached_tokens), std::to_string(counts.completion_tokens)}});
  }
  if (!hourly) {
    for (Row& row : rows) row.cells.erase(row.cells.begin());
  }
  print_table(rows);
  const sdk::UsageCounts& total = usage.total;
  print_output("\n{}: {} ({} cached) and {}\n", counted(total.requests, "request"),
               counted(total.prompt_tokens, "prompt token"), total.cached_tokens,
               counted(total.completion_tokens, "completion token"));
}

}  // namespace

Exit status(const Options& options) {
  options.require(options.operands.empty(), "no argument");
  const sdk::Cluster cluster = sdk::Client(options.server).cluster();
  const size_t ready = std::ranges::count(cluster.replicas, "ready", &sdk::Replica::state);
  if (options.json) {
    print_output("{}\n", cluster.json);
  } else if (cluster.scheduler_connected) {
    print_cluster(cluster, ready);
  }
  if (ready > 0) return Exit::kDone;
  write_output("");
  print_error(cluster.scheduler_connected ? "no replica is ready" : "the gateway has no scheduler");
  return Exit::kUnavailable;
}

Exit drain(const Options& options) {
  options.require(options.operands.size() == 1, "one REPLICA, as `lorafleet status` lists it");
  sdk::Client client(options.server);
  const std::string& id = options.operands.front();
  const sdk::Drain result = options.undo ? client.undrain(id) : client.drain(id);
  print_output("{}\n", options.json ? result.json : one_line(result.replica + " is " + result.state));
  return Exit::kDone;
}

Exit list_quarantine(const Options& options) {
  options.require(options.operands.empty(), "no argument");
  const sdk::Cluster cluster = sdk::Client(options.server).cluster();
  if (!cluster.scheduler_connected) {
    print_error("the gateway has no scheduler");
    return Exit::kUnavailable;
  }
  if (options.json) {
    print_output("{{\"quarantined\":{}}}\n", json_objects(cluster.quarantined));
    return Exit::kDone;
  }
  std::vector<Row> rows = {{{"TENANT", "BARRED", "SECONDS LEFT"}}};
  for (const sdk::Quarantined& held : cluster.quarantined)
    rows.push_back({{held.tenant, what_is_barred(held), std::to_string(held.seconds_left)}});
  print_table(rows);
  return Exit::kDone;
}

Exit lift_quarantine(const Options& options) {
  options.require(options.operands.size() <= 1, "at most one ADAPTER");
  const std::string line =
      sdk::Client(options.server).lift_quarantine(options.operands.empty() ? "" : options.operands.front());
  print_output("{}\n", options.json ? fmt::format("{{\"message\":{}}}", json_text(line)) : one_line(line));
  return Exit::kDone;
}

Exit usage(const Options& options) {
  options.require(options.operands.size() <= 1, "at most one ADAPTER");
  sdk::UsageQuery query = options.period;
  if (!options.operands.empty()) query.adapter = options.operands.front();
  const sdk::Usage usage = sdk::Client(options.server).usage(query);
  if (!options.json) {
    print_usage(usage, options.hourly);
    return Exit::kDone;
  }
  const sdk::UsageCounts& total = usage.total;
  fmt::print(R"({{"data":{},"total":{{"requests":{},"prompt_tokens":{},"cached_tokens":{},)"
             R"("completion_tokens":{},"total_tokens":{}}}}})"
             "\n",
             json_objects(usage.rows), total.requests, total.prompt_tokens, total.cached_tokens,
             total.completion_tokens, total.prompt_tokens + total.completion_tokens);
  return Exit::kDone;
}

}  // namespace lorafleet::cli::client
