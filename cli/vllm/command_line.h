// Restates a command line of `vllm serve` as one of lorafleet's.
#pragma once

#include <string>
#include <vector>

#include "config/problems.h"

namespace lorafleet::cli::vllm {

struct Translation {
  std::vector<std::string> arguments;
  std::vector<std::string> notes;  // One for each flag that was dropped as needless.
};

// lorafleet's own flags stay as they are. No note or problem shows a value, which may be a secret.
Translation translate(const std::vector<std::string>& arguments, config::Problems& problems);

}  // namespace lorafleet::cli::vllm
