// AdamW, as torch.optim has it. All of a run's weights are one table, and so is each of the other three.
#pragma once

#include "kernels/training/team.h"

namespace lorafleet::kernels {

struct SumSquares {
  Table values;
  float* sums = nullptr;  // One a row.

  int items() const { return values.rows; }
  template <class Team>
  LORAFLEET_WORK void run(const Team& team, int row) const {
    const float sum = team.sum(values.cols, [of = values.row(row)](int i) { return of[i] * of[i]; });
    team.each(1, [&](int) { sums[row] = sum; });
  }
};

// Clears the gradients.
struct AdamStep {
  Table weights;
  Table means;
  Table squares;
  Table gradients;
  model::AdamW adam;
  float clipping = 1;
  float mean_correction = 1;  // 1 / (1 - beta^step), as is the next.
  float square_correction = 1;

  int items() const { return weights.rows; }
  template <class Team>
  LORAFLEET_WORK void run(const Team& team, int row) const {
    float* weight = weights.row(row);
    float* mean = means.row(row);
    float* square = squares.row(row);
    float* gradient = gradients.row(row);
    team.each(weights.cols, [=, own = adam, clip = clipping, rate = adam.rate * mean_correction,
                             correction = square_correction](int i) {
      const float clipped = clip * gradient[i];
      gradient[i] = 0;
      mean[i] = own.beta1 * mean[i] + (1 - own.beta1) * clipped;
      square[i] = own.beta2 * square[i] + (1 - own.beta2) * clipped * clipped;
      weight[i] = weight[i] * (1 - own.rate * own.weight_decay) -
                  rate * mean[i] / (sqrtf(square[i] * correction) + own.epsilon);
    });
  }
};

}  // namespace lorafleet::kernels
