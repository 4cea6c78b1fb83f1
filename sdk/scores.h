// What classifiers and rerankers answer.
#pragma once

#include <string>
#include <vector>

namespace lorafleet::sdk {

struct Classification {
  std::string label;
  std::vector<float> probabilities;
};

struct RankedDocument {
  int index = 0;  // Among those that were given.
  float score = 0;
};

}  // namespace lorafleet::sdk
