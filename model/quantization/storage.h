// How a checkpoint stores one linear layer.
#pragma once

#include <string>

#include "base/quantized.h"

namespace lorafleet::model {

// Words have 32 bits, and their first code lies in the lowest.
enum class Packing : uint8_t {
  kNone,      // `weight` holds floats. With a quantized format, they are rounded as they load.
  kBytes,     // `weight` [out, in] holds FP8 or signed bytes.
  kRows,      // compressed-tensors: `weight_packed` [out, words of inputs].
  kGptq,      // `qweight` [words of inputs, out].
  kAwq,       // `qweight` [in, words of outputs], with a word's even outputs before its odd ones.
  kMxBlocks,  // Only for fused experts: see model/layouts/fused_experts.h.
  kBnb,       // bitsandbytes: `weight` holds signed bytes, or all nibbles in one column.
  kPaddle,    // `quant_weight` [in, out] holds FP8 or signed bytes.
  kGguf,      // See formats/gguf/blocks.h.
};

inline constexpr int kMxBlockInputs = 32;

struct Storage {
  Packing packing = Packing::kNone;
  WeightFormat format;
  int block_rows = 1;           // So many rows share their scales.
  bool act_order = false;       // A tensor gives each input's group.
  bool asymmetric = false;      // A tensor gives the zero points.
  bool zeros_less_one = false;  // As GPTQ's first version stores them.
  bool smoothed = false;        // Tensors may shift and smooth the inputs.
  int rotation = 0;             // As in InputTerms.

  bool operator==(const Storage&) const = default;
};

std::string describe(const Storage& storage);  // Such as "4 bits in groups of 128".

}  // namespace lorafleet::model
