// A layer's experts where a checkpoint has them all in two tensors, and not one by one.
//
// Floats are [experts, out, in], or [experts, in, out] as older code saved them. MXFP4 is NAME_blocks
// [experts, out, in / 32, 16], with the first code of a byte in its low bits, and NAME_scales [experts, out,
// in / 32]. FP8 lies as floats do, with a scale for the tensor, for each expert or for each block.
#pragma once

#include <memory>
#include <vector>

#include "model/quantization/checked_matrix.h"
#include "model/spec.h"
#include "model/unclaimed.h"

namespace lorafleet::model {

struct ExpertWeight {
  Module module = Module::kExpertGate;
  int expert = 0;
  TensorView weight;
  std::shared_ptr<const CheckedMatrix> quantized;  // What `weight` shows, unless it is float.
};

// Empty if the layer's experts are stored one by one. Throws InputError for a tensor that does not fit.
std::vector<ExpertWeight> take_fused_experts(Unclaimed& tensors, const ModelSpec& spec, int layer);

}  // namespace lorafleet::model
