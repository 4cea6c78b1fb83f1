// Turns a run's outcomes into figures. Failed requests are counted, and add to no other figure.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cli/bench/driver.h"

namespace lorafleet::cli::bench {

// In milliseconds. Percentiles interpolate between the two nearest samples.
struct Spread {
  double mean = 0;
  double p50 = 0;
  double p99 = 0;
  double max = 0;
};

struct Failure {
  std::string cause;
  int count = 0;
};

struct Summary {
  int succeeded = 0;
  int failed = 0;
  std::vector<Failure> failures;  // The most frequent first.
  size_t distinct_adapters = 0;
  size_t peak_open = 0;
  int64_t tokens_in = 0;
  int64_t cached_tokens = 0;
  int64_t tokens_out = 0;
  double duration_s = 0;
  double client_cpu_share = 0;  // Of one core.
  // Each is absent if it has no sample.
  std::optional<Spread> first_token;
  std::optional<Spread> between_tokens;  // A sample for each pair of events.
  std::optional<Spread> per_token;       // A sample for each request: its mean after the first token.
  std::optional<Spread> whole_request;

  double per_second(int64_t count) const { return static_cast<double>(count) / duration_s; }
};

Summary summarize(const Run& run);

}  // namespace lorafleet::cli::bench
