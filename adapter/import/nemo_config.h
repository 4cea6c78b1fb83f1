// What a NeMo adapter's model_config.yaml says of its arithmetic.
#pragma once

#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "model/spec.h"

namespace lorafleet::model {

inline constexpr int kMaxNemoRank = 1 << 16;

// What is absent follows from the tensors.
struct NemoConfig {
  std::optional<int> lora_rank;
  std::optional<double> alpha;  // If absent, the scale is 1.
  std::optional<std::set<Linear>> targets;
  std::optional<bool> is_canonical;  // Query, key, value, gate and up each have their own A.
  std::set<int> layers;              // From 0. Empty for all.
  bool is_tied = false;              // All layers share one LoRA.
  std::vector<std::string> warnings;
};

// Throws InputError, also if it describes another model than `spec`.
NemoConfig read_nemo_config(std::span<const std::byte> yaml, const ModelSpec& spec);

}  // namespace lorafleet::model
