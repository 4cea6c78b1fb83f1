// What the training service and a replica's batcher tell each other.
#pragma once

#include <map>
#include <optional>

#include "messages/frame.h"

namespace lorafleet::scheduler {

inline constexpr uint64_t kWorkspaceLease = 0;  // Every other lease is a RunWork's `run`.

// The next comes only once this one has its result, or is void.
struct TrainingOrder {
  uint64_t generation = 0;  // It is void unless this is the number of losses so far.
  std::map<uint64_t, int>
      leases;                   // The pages that each is to hold. With none, there is no work and no result.
  messages::TrainingWork work;  // Without its first pages.
};

struct TrainingNews {
  std::optional<messages::TrainingResult> result;
  bool lost = false;  // All leases have ended, after the result if there is one.
  bool open = true;   // False while the replica is drained, or its weights are not the base's.
};

}  // namespace lorafleet::scheduler
