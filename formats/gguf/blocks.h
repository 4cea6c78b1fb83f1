// GGUF's types of tensors, and how each packs a block of one row.
#pragma once

#include <string_view>

#include "base/quantized.h"

namespace lorafleet::model {

// Where the scales and terms of a block's groups go.
struct BlockParts {
  float* scales;
  BlockTerms* terms;
};

struct GgufType {
  uint32_t id = 0;
  std::string_view name;
  int block_inputs = 0;  // 0 if the type is not supported.
  int block_bytes = 0;
  WeightFormat format;
  void (*read_scales)(const uint8_t* block, const BlockParts& to) = nullptr;  // And the terms.
  void (*read_codes)(const uint8_t* block, uint8_t* codes) = nullptr;
};

// Both throw InputError, naming a type that is not supported.
const GgufType& gguf_type(uint32_t id);
const GgufType& gguf_type(std::string_view name);

}  // namespace lorafleet::model
