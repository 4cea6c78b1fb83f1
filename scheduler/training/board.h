// What the rest of the scheduler may know of training, from any thread.
#pragma once

#include <atomic>
#include <cstdint>

namespace lorafleet::scheduler {

struct TrainingBoard {
  std::atomic<int64_t> working_runs = 0;  // They have operations to do, and a replica.
  std::atomic<int64_t> waiting_runs = 0;  // They have operations to do, and no replica.
  std::atomic<int64_t> idle_runs = 0;
  std::atomic<uint64_t> tokens = 0;  // These count from the scheduler's start.
  std::atomic<uint64_t> updates = 0;
  std::atomic<uint64_t> replayed_operations = 0;
  std::atomic<uint64_t> failed_runs = 0;
};

}  // namespace lorafleet::scheduler
