// Bounds on a model's sizes that kernels rely on. They lie far above any real model's.
#pragma once

namespace lorafleet::model {

inline constexpr int kMaxExperts = 1 << 10;
inline constexpr int kMaxLatentPart = 1 << 11;  // The KV latent; a head's plain part, rotary part and value.

}  // namespace lorafleet::model
