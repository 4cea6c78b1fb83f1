// What a training run asks for. Gateway, scheduler and worker share these.
#pragma once

#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "base/host_device.h"
#include "model/sampling.h"

namespace lorafleet::model {

inline constexpr int kMaxTrainedRank = 128;
inline constexpr int kMaxTrainedSequences = 16;  // In one step.
// A worker has these slots beside those of requests: one for each sequence, and one for the step's targets.
inline constexpr int kTrainingSlots = kMaxTrainedSequences + 1;
inline constexpr Token kNoTarget = -1;  // Its row does not go through the head.

struct LoraShape {
  int rank = 0;
  float alpha = 0;
  // Each is "attention", "mlp" or "head", or the end of a module's path, such as "q_proj".
  std::vector<std::string> targets;

  bool operator==(const LoraShape&) const = default;
};

enum class LossKind : uint8_t { kCrossEntropy, kImportanceSampling, kPpo, kCispo };

struct Loss {
  LossKind kind = LossKind::kCrossEntropy;
  float low = 0;  // These two clip the ratio of the trainer's probability to the sampler's.
  float high = 0;

  bool operator==(const Loss&) const = default;
};

struct AdamW {
  float rate = 0;
  float beta1 = 0;
  float beta2 = 0;
  float epsilon = 0;
  float weight_decay = 0;
  float clip_norm = 0;  // Of all gradients together; 0 for no clipping.

  bool operator==(const AdamW&) const = default;
};

// A function's value, and its derivative.
struct Sloped {
  float value = 0;
  float slope = 0;
};

// One target's loss as a function of its log-probability. For all but the cross-entropy, `weight` is the
// advantage and `sampled` the sampler's log-probability.
LORAFLEET_HOST_DEVICE inline Sloped loss_of(const Loss& loss, float logprob, float weight, float sampled) {
  if (weight == 0) return {};
  if (loss.kind == LossKind::kCrossEntropy) return {-weight * logprob, -weight};
  const float ratio = expf(logprob - sampled);
  const float clipped = ratio < loss.low ? loss.low : ratio > loss.high ? loss.high : ratio;
  if (loss.kind == LossKind::kCispo) return {-clipped * weight * logprob, -clipped * weight};
  if (loss.kind == LossKind::kPpo && clipped * weight < ratio * weight) return {-clipped * weight, 0};
  return {-ratio * weight, -ratio * weight};
}

}  // namespace lorafleet::model
