// A 4-bit matrix that bitsandbytes saved, read in place.
#pragma once

#include "model/family.h"
#include "model/quantization/checked_matrix.h"
#include "model/unclaimed.h"

namespace lorafleet::model {

inline constexpr int kBnbBlockInputs = 64;

// Throws InputError, naming a tensor that is missing or does not fit.
std::unique_ptr<CheckedMatrix> claim_bnb_nibbles(Unclaimed& tensors, const StoredLinear& linear);

}  // namespace lorafleet::model
