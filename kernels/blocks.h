// What both back ends' packers need of a matrix in a block format.
#pragma once

#include <cmath>
#include <cstring>
#include <numeric>

#include "base/error.h"
#include "base/tensor.h"

namespace lorafleet::kernels {

// The matrix's format, with units that start where the view does.
inline WeightFormat block_format_of(const TensorView& part) {
  WeightFormat format = part.quantized->format;
  invariant(part.first_col % format.group == 0 && part.cols % format.group == 0, "no rank cuts a block");
  if (format.unit_inputs > 0)
    format.unit_inputs = std::gcd(format.unit_inputs, static_cast<int>(part.first_col));
  return format;
}

// Writes a scale or an offset, which `type` holds exactly.
inline void store_term(BlockScales type, float value, float unit, std::byte* to) {
  if (type == BlockScales::kSteps) {
    *to = static_cast<std::byte>(unit == 0 ? 0 : std::lrint(value / unit));
    return;
  }
  convert(&value, DType::kFloat32, to, float_type_of(type), 1);
}

}  // namespace lorafleet::kernels
