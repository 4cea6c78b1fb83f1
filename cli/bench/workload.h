// Draws a run's requests from its seed: when each arrives, its adapter, its lengths and its prompt.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cli/bench/options.h"

namespace lorafleet::cli::bench {

struct Request {
  double arrival_s = 0;        // From the start. Always 0 at a fixed concurrency.
  std::optional<int> adapter;  // Its place among the run's adapters; none for the base.
  int tokens_in = 0;
  int tokens_out = 0;
  uint64_t prompt_seed = 0;
};

struct Workload {
  std::vector<Request> requests;  // In order of arrival.
  size_t max_open = 0;
};

// The prompts and lengths depend on the seed alone, so runs with other adapters or loads compare.
Workload draw_workload(const Options& options, int adapters);
// Takes the adapters in turn, and shares no prompt with the measured requests.
Workload draw_warmup(const Options& options, int adapters);

// A list of ids or a string, as JSON.
std::string draw_prompt(const Options& options, const Request& request);

}  // namespace lorafleet::cli::bench
