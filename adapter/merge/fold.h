// The arithmetic of a merge: adds low-rank products to a matrix, in float32 and on all cores.
#pragma once

#include <optional>
#include <vector>

#include "adapter/merge/weights.h"

namespace lorafleet::model {

// scale × left × right
struct LoraProduct {
  TensorView left;   // [rows, lora_rank]
  TensorView right;  // [lora_rank, cols]
  float scale = 0;
};

// A matrix, and what is done to it, in this order.
struct Fold {
  TensorView start;
  TokenRows rows;
  std::vector<LoraProduct> products;
  std::optional<TensorView> row_norms;     // [1, rows]: each row is stretched to that length.
  std::optional<TensorView> column_norms;  // [1, cols]
};

// `start` itself if nothing is done to it. The bits do not depend on the number of cores.
HeldTensor folded(const Fold& fold);

}  // namespace lorafleet::model
