// What becomes of a quantized layer's input before the product.
#pragma once

#include <algorithm>
#include <span>

#include "base/error.h"
#include "kernels/backend.h"

namespace lorafleet::kernels {

// The parts of a layer share their input, so it is rounded only if they all ask for the same.
inline Coding input_coding_of(const BackendSetup& setup, std::span<const TensorView> parts) {
  const auto wanted_by = [](const TensorView& part) {
    return part.quantized != nullptr ? input_coding_for(part.quantized->format) : Coding::kFloat;
  };
  const Coding first = wanted_by(parts.front());
  const bool agree = std::ranges::count(parts, first, wanted_by) == std::ssize(parts);
  return setup.quantize_activations && agree ? first : Coding::kFloat;
}

// Parts with different static scales take the largest.
inline void set_input_handling(Backend& backend, const BackendSetup& setup, std::span<const TensorView> parts,
                               Matrix& matrix) {
  static const InputTerms kPlain;
  const auto terms_of = [](const TensorView& part) -> const InputTerms& {
    return part.quantized != nullptr ? part.quantized->input : kPlain;
  };
  const InputTerms& first = terms_of(parts.front());
  matrix.input_coding = input_coding_of(setup, parts);
  matrix.input_scale = first.scale;
  matrix.input_rotation = first.rotation;
  invariant(first.rotation == 0 || parts.front().cols % first.rotation == 0,
            "a rank holds whole blocks of rotated inputs");
  for (const TensorView& part : parts) {
    const InputTerms& own = terms_of(part);
    if (own.shifts != first.shifts || own.smoothing != first.smoothing || own.rotation != first.rotation)
      throw InputError("projections that read one input shift, smooth or rotate it differently");
    matrix.input_scale =
        own.scale > 0 && matrix.input_scale > 0 ? std::max(own.scale, matrix.input_scale) : 0;
  }
  if (first.shifts.empty() && first.smoothing.empty()) return;
  const int64_t cols = parts.front().cols;
  std::vector<float> change(cols, 0);
  change.resize(2 * cols, 1);
  if (!first.shifts.empty()) std::copy_n(&first.shifts[parts.front().first_col], cols, change.data());
  if (!first.smoothing.empty()) std::copy_n(&first.smoothing[parts.front().first_col], cols, &change[cols]);
  matrix.input_change = backend.make_vector(change);
}

}  // namespace lorafleet::kernels
