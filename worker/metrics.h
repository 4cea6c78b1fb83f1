// What a worker tells of itself: its /metrics, and the requests that it starts.
#pragma once

#include <cstdint>
#include <string>

#include "messages/steps.gen.h"

namespace lorafleet::worker {

struct WorkerFigures {
  bool registered = false;
  uint64_t steps = 0;
  uint64_t host_hits = 0;
  uint64_t disk_hits = 0;
  uint64_t fetches = 0;
  uint64_t encoded_images = 0;
  uint64_t image_hits = 0;
};

std::string metrics_text(const WorkerFigures& figures);

// At the debug level, one line for each request that the step opens a slot for.
void log_openings(const messages::Step& step);

}  // namespace lorafleet::worker
