// Sends a workload's requests when they are due, and gathers what came of them.
#pragma once

#include <string_view>
#include <vector>

#include "cli/bench/reply.h"
#include "cli/bench/target.h"
#include "cli/bench/workload.h"
#include "http/stream_client.h"

namespace lorafleet::cli::bench {

struct Run {
  std::vector<Outcome> outcomes;  // One a request, in the order that they ended.
  double duration_s = 0;          // From the first request to the end of the last reply.
  double client_cpu_s = 0;
  size_t peak_open = 0;
};

// `title` is for the progress bar.
Run drive(http::StreamClient& client, const Target& target, const Workload& workload, std::string_view title);

}  // namespace lorafleet::cli::bench
