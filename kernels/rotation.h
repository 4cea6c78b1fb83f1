// A position's cosines and sines, on the host.
#pragma once

#include <cmath>

#include "kernels/batch.h"
#include "model/spec.h"

namespace lorafleet::kernels {

// Writes rotary_dim / 2 cosines, then as many sines.
inline void write_rotation(const model::Rope& rope, bool long_rope, int position, float* to,
                           const Coordinates* coordinates = nullptr) {
  const std::vector<float>& frequencies =
      long_rope && rope.long_above > 0 ? rope.long_frequencies : rope.frequencies;
  const int pairs = rope.rotary_dim / 2;
  for (int pair = 0; pair < pairs; ++pair) {
    if (coordinates != nullptr && !rope.axes.empty()) position = (*coordinates)[rope.axes[pair]];
    // Rounded to float32, as transformers rounds it.
    const float angle = static_cast<float>(position) * frequencies[pair];
    to[pair] = rope.factor * std::cos(angle);
    to[pairs + pair] = rope.factor * std::sin(angle);
  }
}

inline float query_factor(const model::Rope& rope, int position) {
  const int periods = position / rope.growth_period;
  return rope.query_growth == 0 ? 1 : 1 + rope.query_growth * std::log1p(static_cast<float>(periods));
}

}  // namespace lorafleet::kernels
