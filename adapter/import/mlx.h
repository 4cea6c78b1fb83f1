// mlx-lm's adapters: y = base(x) + scale × (x lora_a) lora_b, on the last layers.
#pragma once

#include <optional>
#include <set>

#include "adapter/saved.h"
#include "formats/buffers.h"

namespace lorafleet::model {

// All that mlx-lm reads of its config to load an adapter. The other keys record the training run.
struct MlxConfig {
  int lora_rank = 0;
  double scale = 0;
  bool is_dora = false;
  int first_layer = 0;
  std::optional<std::set<std::string>> keys;  // Modules, by their path in a layer or in the model.
  std::string trained_on;
};

bool is_mlx_config(const Json& config);

// Both throw InputError.
MlxConfig read_mlx_config(const Json& config, const ModelSpec& spec);
SavedAdapter translate_mlx(const ModelSpec& spec, const MlxConfig& config,
                           std::span<const StoredTensor> tensors, Buffers& buffers);

}  // namespace lorafleet::model
