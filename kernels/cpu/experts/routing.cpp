// Scores the experts, and takes the best ones of the best groups.
#include "kernels/cpu/experts/routing.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "model/limits.h"

namespace lorafleet::kernels::cpu {
namespace {

constexpr float kBarred = -std::numeric_limits<float>::infinity();
using Merits = std::array<float, model::kMaxExperts>;

void turn_into_scores(model::Scoring scoring, std::span<float> values) {
  if (scoring == model::Scoring::kSigmoid) {
    for (float& value : values) value = 1 / (1 + std::exp(-value));
    return;
  }
  const float highest = std::ranges::max(values);
  float total = 0;
  for (float& value : values) {
    value = std::exp(value - highest);
    total += value;
  }
  for (float& value : values) value /= total;
}

// The first of the highest, which is then barred.
int take_best(std::span<float> merits) {
  const auto best = std::ranges::max_element(merits);
  *best = kBarred;
  return static_cast<int>(best - merits.begin());
}

void bar_worse_groups(const model::Experts& experts, std::span<float> merits) {
  const size_t size = experts.count / experts.groups;
  Merits of_groups;
  for (int group = 0; group < experts.groups; ++group) {
    float best = kBarred;
    float second = kBarred;
    for (const float merit : merits.subspan(group * size, size)) {
      second = std::max(second, std::min(best, merit));
      best = std::max(best, merit);
    }
    of_groups[group] = experts.scoring == model::Scoring::kSigmoid ? best + second : best;
  }
  for (int i = 0; i < experts.active_groups; ++i) take_best(std::span(of_groups).first(experts.groups));
  for (int group = 0; group < experts.groups; ++group) {
    if (of_groups[group] != kBarred) std::ranges::fill(merits.subspan(group * size, size), kBarred);
  }
}

}  // namespace

void Routes::choose(int row, float* logits, const float* choice_bias, const float* expert_scales) {
  const std::span<float> scores(logits, experts_.count);
  turn_into_scores(experts_.scoring, scores);
  Merits all;
  const std::span<float> merits = std::span(all).first(experts_.count);
  for (int expert = 0; expert < experts_.count; ++expert) {
    // A row that has overflowed still goes to distinct experts, and its weights carry the NaN on.
    const float merit = scores[expert] + (choice_bias != nullptr ? choice_bias[expert] : 0);
    merits[expert] = std::isfinite(merit) ? merit : 1e30F;
  }
  if (experts_.active_groups < experts_.groups) bar_worse_groups(experts_, merits);

  const auto choices =
      std::span(choices_).subspan(static_cast<size_t>(row) * experts_.active, experts_.active);
  float total = 0;
  for (Choice& choice : choices) {
    choice.expert = take_best(merits);
    choice.weight = scores[choice.expert];
    total += choice.weight;
  }
  // Sigmoids may all be zero.
  const float divisor = experts_.normalize ? total + 1e-20F : 1;
  for (Choice& choice : choices)
    choice.weight =
        choice.weight / divisor * (expert_scales != nullptr ? expert_scales[choice.expert] : experts_.scale);
}

}  // namespace lorafleet::kernels::cpu
