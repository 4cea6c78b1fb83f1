// An adapter's files in a worker's memory.
#pragma once

#include <memory>
#include <vector>

#include "adapter/adapter.h"

namespace lorafleet::worker {

struct Content {
  std::vector<model::AdapterFile> files;
  std::shared_ptr<const void> storage;  // Holds their bytes.
};

}  // namespace lorafleet::worker
