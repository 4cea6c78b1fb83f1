// The parts of an adapter that stay in host memory while it lies in the pool.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "kernels/operations.h"
#include "messages/steps.gen.h"

namespace lorafleet::worker {

using ClassifierHead = std::shared_ptr<const std::vector<float>>;  // [classes, hidden]

struct TowerLoras {
  std::unique_ptr<kernels::PackedAdapter> packed;
  int pages = 0;
  int groups = 0;
};

struct HostParts {
  std::string digest;
  ClassifierHead classifier;                // Or null.
  std::shared_ptr<const TowerLoras> tower;  // Or null.
  std::string why_no_images;
};

using ResidentParts = std::map<messages::ResidentId, HostParts>;

}  // namespace lorafleet::worker
