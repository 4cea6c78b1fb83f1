// Random adapters of each variant, as adapter/adapter.h states them.
#pragma once

#include <array>

#include "adapter/adapter.h"

namespace lorafleet::kernels {

enum class Variant : uint8_t {
  kLoraBias,       // These two stack.
  kEmbeddingLora,  // It has no LoRA on a linear layer.
  kDora,           // On every module and embedding, and with the biases replaced.
  kNorms,
  kWeights,  // Some with a LoRA, or DoRA, on top.
  kTokenRows,
  kGrown,  // One table for both ends.
  kGrownLora,
  kShrunk,
};

inline constexpr std::array kVariants = {Variant::kLoraBias, Variant::kEmbeddingLora, Variant::kDora,
                                         Variant::kNorms,    Variant::kWeights,       Variant::kTokenRows,
                                         Variant::kGrown,    Variant::kGrownLora,     Variant::kShrunk};

inline constexpr int kExtraVocab = 70;  // Variant::kGrown adds them all.

// Its values are exact in `dtype`, and as large as the rig's own.
model::Adapter make_variant(const model::ModelSpec& spec, DType dtype, Variant variant, uint64_t seed = 1);

}  // namespace lorafleet::kernels
