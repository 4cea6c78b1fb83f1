// The special tokens that a model wants around every text.
#pragma once

#include <cstdint>
#include <vector>

#include "text/json_file.h"

namespace lorafleet::text {

struct Frame {
  static Frame parse(const JsonNode& post_processor);

  std::vector<int32_t> before;
  std::vector<int32_t> after;
  std::vector<int32_t> between;  // The two texts of a pair.
};

}  // namespace lorafleet::text
