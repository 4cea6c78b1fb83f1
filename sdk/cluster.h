// A cluster's replicas, and the tokens that it has served.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace lorafleet::sdk {

struct Replica {
  std::string id;
  std::string state;  // "ready" while it serves; also "draining" and "drained".
  std::string device;
  std::string dtype;
  int tp = 1;
  int running = 0;
  int waiting = 0;
  int64_t total_pages = 0;  // The sum of the next three.
  int64_t free_pages = 0;
  int64_t kv_pages = 0;
  int64_t adapter_pages = 0;
  int resident_adapters = 0;
  std::string merge;  // The stack that it has merged, or is to.
  std::string merge_error;
};

// What one tenant may not use for now, because it crashed a worker.
struct Quarantined {
  std::string tenant;
  std::string digest;  // Empty for the base.
  std::vector<std::string> adapters;
  std::string scope;  // "request" or "adapter".
  int64_t seconds_left = 0;
  std::string json;
};

struct Cluster {
  bool scheduler_connected = false;
  std::vector<Replica> replicas;
  int desired_replicas = 0;
  int unplaced = 0;       // Requests that wait for any replica.
  int64_t job_lines = 0;  // Lines of jobs that have no result yet.
  int64_t failovers = 0;
  int64_t lost_replicas = 0;
  std::vector<Quarantined> quarantined;
  std::string json;  // As the server sent it, with the replicas' counters too.
};

struct Drain {
  std::string replica;
  std::string state;  // "drained" or "ready".
  std::string json;
};

// What is empty selects everything.
struct UsageQuery {
  std::string start;  // Unix seconds, 2026-01-31 or 2026-01-31T12:00:00Z.
  std::string end;
  std::string adapter;  // NAME or NAME@VERSION.
  bool by_version = false;
};

struct UsageCounts {
  int64_t requests = 0;
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;  // Of the prompts'.
  int64_t completion_tokens = 0;

  UsageCounts& operator+=(const UsageCounts& other) {
    requests += other.requests;
    prompt_tokens += other.prompt_tokens;
    cached_tokens += other.cached_tokens;
    completion_tokens += other.completion_tokens;
    return *this;
  }
};

struct UsageRow {
  std::string hour;  // 2026-01-31T12:00:00Z
  int64_t start_s = 0;
  std::string tenant;   // Empty for an operator, and without keys.
  std::string adapter;  // Empty for the base; a stack's names lie between commas.
  UsageCounts counts;
  std::string json;
  std::string versions;  // With by_version: `adapter`, with NAME@VERSION for each name.
};

struct Usage {
  std::vector<UsageRow> rows;  // Of all pages.
  UsageCounts total;           // Their sum.
};

}  // namespace lorafleet::sdk
