// Which linear layers --quantize-activations applies to.
#pragma once

#include <algorithm>
#include <span>

#include "kernels/backend.h"

namespace lorafleet::kernels {

// The parts of a layer share their input, so it is rounded only if they all ask for the same.
inline Coding input_coding_of(const BackendSetup& setup, std::span<const TensorView> parts) {
  const auto wanted_by = [](const TensorView& part) {
    return part.quantized != nullptr ? input_coding_for(part.quantized->format.coding) : Coding::kFloat;
  };
  const Coding first = wanted_by(parts.front());
  const bool agree = std::ranges::count(parts, first, wanted_by) == std::ssize(parts);
  return setup.quantize_activations && agree ? first : Coding::kFloat;
}

}  // namespace lorafleet::kernels
