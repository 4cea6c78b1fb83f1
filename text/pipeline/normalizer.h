// The first stage of encoding: rewrites text into the form that the vocabulary was trained on.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "text/json_file.h"

namespace lorafleet::text {

class Normalizer {
 public:
  explicit Normalizer(const JsonNode& stage);

  std::string normalize(std::string_view text) const;

 private:
  std::vector<std::function<std::string(std::string_view)>> steps_;
};

}  // namespace lorafleet::text
