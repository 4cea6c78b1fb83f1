// Which matrices a training run has, and where each lies among its weights. Scheduler and worker both make
// it.
#pragma once

#include <span>

#include "adapter/adapter.h"
#include "model/family.h"
#include "model/training.h"

namespace lorafleet::model {

// A LoRA on one of PEFT's modules, or on one expert's part of a parameter. A is [rank, in], and B follows it
// transposed, as [rank, out].
struct TrainedLora {
  StoredLinear linear;
  int64_t first = 0;  // Among the weights.

  bool is_of_expert() const { return is_expert(linear.parts.front().module); }
};

// A run's state is its weights, then Adam's means, then its squares, each as `floats` float32 numbers. The
// data folder holds such states, so this order must not change.
struct TrainingPlan {
  static constexpr int kRowFloats = 1024;  // `floats` is a multiple of it.

  LoraShape shape;
  std::vector<TrainedLora> loras;
  int64_t floats = 0;

  float scale() const { return shape.alpha / static_cast<float>(shape.rank); }
  int64_t first_of_b(const TrainedLora& lora) const { return lora.first + shape.rank * lora.linear.in; }
  uint64_t weight_bytes() const { return floats * sizeof(float); }
  uint64_t state_bytes() const { return 3 * weight_bytes(); }
  // In a pool, each rank holds its tiles, and behind them the whole state and gradient.
  int tile_pages(const ModelSpec& spec, const PageLayout& pages, Split split) const;
  int64_t pool_pages(const ModelSpec& spec, const PageLayout& pages, Split split) const;

  // As PEFT draws them: A is uniform within ±1 / √in, and B is zero.
  std::vector<float> draw_weights(uint64_t seed) const;
  // Its views point into `weights`.
  Adapter adapter_of(const ModelSpec& spec, std::span<const float> weights) const;
};

// Empty if adapters can be trained on the model.
std::string why_untrainable(const ModelSpec& spec);

// Throws InputError for a model or a target that cannot be trained.
TrainingPlan plan_training(const ModelSpec& spec, LoraShape shape);

// The shape that goes on from `adapter`. Throws InputError unless that is one plain LoRA rank and scale
// throughout.
LoraShape shape_to_continue(const ModelSpec& spec, const Adapter& adapter);
std::vector<float> weights_to_continue(const TrainingPlan& plan, const Adapter& adapter);

}  // namespace lorafleet::model
