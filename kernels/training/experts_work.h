// The backward works of experts. Pair p is choice p % active of row p / active.
#pragma once

#include "kernels/training/team.h"

namespace lorafleet::kernels {

struct RoutedPair {
  int expert = 0;
  float weight = 0;
};

// From the gradient of the rows' weighted sums to those of each pair's output and weight.
struct PairsBack {
  Table sum_gradient;
  Table outputs;           // By pair.
  Table output_gradients;  // Sorted by expert.
  const RoutedPair* routes = nullptr;
  const int* places = nullptr;  // Of each pair among the sorted.
  float* weight_gradients = nullptr;
  int active = 0;

  int items() const { return outputs.rows; }
  template <class Team>
  LORAFLEET_WORK void run(const Team& team, int pair) const {
    const float* gradient = sum_gradient.row(pair / active);
    const float total =
        team.sum(outputs.cols, [gradient, of = outputs.row(pair)](int i) { return gradient[i] * of[i]; });
    team.each(1, [&](int) { weight_gradients[pair] = total; });
    team.each(outputs.cols, [gradient, by = routes[pair].weight,
                             to = output_gradients.row(places[pair])](int i) { to[i] = by * gradient[i]; });
  }
};

// Each row gains what its pairs have among the sorted.
struct AddPairs {
  Table sorted;
  Table rows;
  const int* places = nullptr;
  int active = 0;

  int items() const { return rows.rows; }
  template <class Team>
  LORAFLEET_WORK void run(const Team& team, int row) const {
    for (int pair = row * active; pair < (row + 1) * active; ++pair)
      team.each(rows.cols,
                [to = rows.row(row), from = sorted.row(places[pair])](int i) { to[i] += from[i]; });
  }
};

// Replaces a router's y by its gradient. No gradient passes through the choice itself.
struct RouteBack {
  Table y;
  const RoutedPair* routes = nullptr;
  const float* weight_gradients = nullptr;
  model::Experts experts;

  int items() const { return y.rows; }
  template <class Team>
  LORAFLEET_WORK void run(const Team& team, int row) const {
    float* scores = y.row(row);
    const bool is_softmax = experts.scoring == model::Scoring::kSoftmax;
    const float highest = team.highest(y.cols, [=](int i) { return scores[i]; });
    const float total = team.sum(y.cols, [=](int i) { return faded(scores[i] - highest); });
    team.each(y.cols, [=](int i) {
      scores[i] = is_softmax ? faded(scores[i] - highest) / total : logistic(scores[i]);
    });
    const RoutedPair* own = routes + row * experts.active;
    const float* gradients = weight_gradients + row * experts.active;
    // The gradient of the logarithm of a score is `term`, less that score's share of `all` where it is in a
    // divisor.
    const auto term = [=](int i) { return gradients[i] * own[i].weight; };
    const float all = team.sum(experts.active, term);
    const float chosen = team.sum(experts.active, [=](int i) { return scores[own[i].expert]; }) + 1e-20F;
    team.each(y.cols, [&](int expert) {
      const float score = scores[expert];
      float gradient = is_softmax && !experts.normalize ? -all * score : 0;
      for (int i = 0; i < experts.active; ++i) {
        if (own[i].expert == expert) gradient += term(i) - (experts.normalize ? all * score / chosen : 0);
      }
      scores[expert] = is_softmax ? gradient : gradient * (1 - score);
    });
  }
};

}  // namespace lorafleet::kernels
