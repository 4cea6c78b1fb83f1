// Which weights a cluster serves, so that a name means the same on every replica and after every restart.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "messages/frame.h"

namespace lorafleet::scheduler {

// Each is a model::digest_weights(), or empty.
struct BaseDigests {
  std::string own;       // Of the weights in the scheduler's folder.
  std::string stored;    // Of those that the catalog's adapters were served on.
  std::string accepted;  // --new-base.
};

// The scheduler's own weights decide, or else the catalog's, or else the first worker's. How they are rounded
// is the first worker's choice for as long as the scheduler runs.
class ClusterWeights {
 public:
  using OnDecided = std::function<void(const std::string& digest)>;

  // Throws InputError if the scheduler's weights are not the catalog's, and the operator has not accepted
  // them.
  explicit ClusterWeights(const BaseDigests& digests);

  const std::string& digest() const { return digest_; }  // Empty until it is decided.
  // From one thread at a time.
  std::optional<std::string> objection_to(const messages::Weights& weights, const OnDecided& on_decided);

 private:
  std::string digest_;
  bool is_own_;
  std::optional<std::string> form_;
};

}  // namespace lorafleet::scheduler
