// What the gateway counts of requests, and the names of those series.
#pragma once

#include <array>
#include <map>

#include "monitoring/exposition.h"

namespace lorafleet::gateway {

enum class Outcome : uint8_t { kOk, kFailed, kThrottled, kClient };
using Outcomes = std::array<uint64_t, 4>;

Outcome outcome_of(int status);

// In seconds. Tenants and adapters are many, so they have fewer buckets. Each bound is among the fine ones.
inline constexpr double kFineBounds[] = {0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5,
                                         1,     2.5,    5,     10,   25,    50,   100, 250};
inline constexpr double kWaitBounds[] = {0.05, 0.25, 1, 2.5, 10, 50};
inline constexpr double kGapBounds[] = {0.01, 0.025, 0.05, 0.1, 0.25, 1};

struct Account {
  void count_request(int status) { ++outcomes[static_cast<size_t>(outcome_of(status))]; }

  monitoring::Histogram queue{kWaitBounds};
  monitoring::Histogram first_token{kWaitBounds};
  monitoring::Histogram next_token{kGapBounds};
  Outcomes outcomes = {};
  uint64_t prompt_tokens = 0;
  uint64_t cached_tokens = 0;
  uint64_t generated_tokens = 0;
  uint64_t load_wait_us = 0;
  uint64_t preemptions = 0;
};

struct Totals {
  Account all{monitoring::Histogram(kFineBounds), monitoring::Histogram(kFineBounds),
              monitoring::Histogram(kFineBounds)};
  monitoring::Histogram duration{kFineBounds};
  // Counters that alerts read start at 0, since rate() misses the step by which a series appears.
  std::map<int, uint64_t> statuses = {{200, 0}, {429, 0}, {500, 0}, {503, 0}, {504, 0}};
  uint64_t resumed = 0;
};

void add_totals(const Totals& totals, monitoring::Exposition& out);
// As lorafleet_KIND_*.
void add_account(const std::string& kind, const Account& account,
                 const monitoring::Exposition::Labels& labels, monitoring::Exposition& out);
// As lorafleet_version_*: what tells a canary from the active version.
void add_version(const Account& account, const monitoring::Exposition::Labels& labels,
                 monitoring::Exposition& out);

}  // namespace lorafleet::gateway
