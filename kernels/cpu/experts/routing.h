// Which experts each row of a step goes to, and with what weights.
#pragma once

#include <span>
#include <vector>

#include "model/spec.h"

namespace lorafleet::kernels::cpu {

struct Choice {
  int expert = 0;
  float weight = 0;
};

class Routes {
 public:
  // `experts` must outlive this.
  Routes(const model::Experts& experts, int max_rows)
      : experts_(experts), choices_(static_cast<size_t>(max_rows) * experts.active) {}

  // Overwrites `logits` [experts]. Threads may choose for different rows at once.
  void choose(int row, float* logits, const float* choice_bias, const float* expert_scales);
  std::span<const Choice> of(int row) const {
    return std::span(choices_).subspan(static_cast<size_t>(row) * experts_.active, experts_.active);
  }

 private:
  const model::Experts& experts_;
  std::vector<Choice> choices_;
};

}  // namespace lorafleet::kernels::cpu
