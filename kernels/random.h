// The random draws of sampling. They depend only on seed, choice and position, so a resume repeats them.
#pragma once

#include <cstdint>

#include "base/host_device.h"

namespace lorafleet::kernels {

// The SplitMix64 finalizer.
LORAFLEET_HOST_DEVICE constexpr uint64_t scramble(uint64_t x) {
  x += 0x9e3779b97f4a7c15ULL;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
  return x ^ (x >> 31);
}

// `position` is that of the token being drawn.
LORAFLEET_HOST_DEVICE constexpr uint64_t draw_key(uint64_t seed, uint32_t choice, int position) {
  return scramble(scramble(seed) ^ (uint64_t{choice} << 32 | static_cast<uint32_t>(position)));
}

// Uniform in (0, 1). The token drawn is the kept one with the highest logit / temperature - log(-log(u)).
// Unlike a walk along the cumulative sum, that choice survives the last-bit differences between batch shapes.
LORAFLEET_HOST_DEVICE constexpr float draw_uniform(uint64_t key, int token) {
  return (static_cast<float>(scramble(key + static_cast<uint64_t>(token)) >> 41) + 0.5F) * 0x1p-23F;
}

}  // namespace lorafleet::kernels
