// What the meters of all replicas add to.
#pragma once

#include <array>
#include <list>
#include <mutex>

#include "monitoring/histogram.h"
#include "scheduler/metrics/metrics.h"

namespace lorafleet::scheduler {

inline constexpr double kSizeBounds[] = {1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192};
inline constexpr double kTimeBounds[] = {0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1,
                                         0.25,  0.5,    1,     2.5,  5,     10,   25};

// In the order of messages::Tier.
inline constexpr std::array kTierNames = {"host", "disk", "store"};

struct TierFigures {
  uint64_t hits = 0;
  monitoring::Histogram load_time{kTimeBounds};
};

struct ReplicaFigures {
  std::string label;
  double busy_seconds = 0;
  double load_seconds = 0;
  std::array<uint64_t, kTierNames.size()> loads = {};
};

struct Metrics::State {
  std::mutex mutex;
  monitoring::Histogram step_time{kTimeBounds};
  monitoring::Histogram step_rows{kSizeBounds};
  monitoring::Histogram step_requests{kSizeBounds};
  monitoring::Histogram step_segments{kSizeBounds};
  monitoring::Histogram segment_rows{kSizeBounds};
  uint64_t pool_hits = 0;
  std::array<TierFigures, kTierNames.size()> tiers;
  uint64_t failed_loads = 0;
  uint64_t evictions = 0;
  std::list<ReplicaFigures> replicas;
};

}  // namespace lorafleet::scheduler
