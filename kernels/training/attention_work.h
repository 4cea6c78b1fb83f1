// The backward works of attention: its softmax, and the norms and rotations of its heads.
#pragma once

#include "kernels/training/team.h"

namespace lorafleet::kernels {

// Each table is [KV heads × rows, keys], for one query head of each KV head. It turns the products of queries
// and keys into weights, and the weights' gradients into those of the products.
struct SoftmaxBack {
  Table products;
  Table gradients;
  int rows = 0;
  int first_position = 0;  // Of the first row, counted from the first key.
  int window = 0;
  float scale = 1;
  float cap = 0;
  const float* sinks = nullptr;  // Or null.
  int sink_stride = 0;

  int items() const { return products.rows; }
  template <class Team>
  LORAFLEET_WORK void run(const Team& team, int item) const {
    const int end = first_position + item % rows + 1;
    const int begin = window > 0 && end > window ? end - window : 0;
    const auto clear = [&](int first, int count) {
      team.each(count, [a = products.row(item) + first, b = gradients.row(item) + first](int i) {
        a[i] = b[i] = 0;
      });
    };
    clear(0, begin);
    clear(end, products.cols - end);
    const int count = end - begin;
    float* scores = products.row(item) + begin;
    float* gradient = gradients.row(item) + begin;
    team.each(count, [scores, by = scale](int i) { scores[i] *= by; });
    if (cap != 0) team.each(count, [scores, most = cap](int i) { scores[i] = under_cap(scores[i], most); });
    float highest = team.highest(count, [=](int i) { return scores[i]; });
    const float* sink = sinks != nullptr ? sinks + item / rows * sink_stride : nullptr;
    if (sink != nullptr) highest = fmaxf(highest, *sink);
    const float share = 1 / (team.sum(count, [=](int i) { return faded(scores[i] - highest); }) +
                             (sink != nullptr ? faded(*sink - highest) : 0));
    const float mean =
        share * team.sum(count, [=](int i) { return faded(scores[i] - highest) * gradient[i]; });
    team.each(count, [=, by = scale, bend = cap != 0 ? 1 / (cap * cap) : 0](int i) {
      const float slope = by * (1 - bend * scores[i] * scores[i]);
      scores[i] = share * faded(scores[i] - highest);
      gradient[i] = scores[i] * (gradient[i] - mean) * slope;
    });
  }
};

// Undoes the epilogue StoreKv. Heads are counted as queries, then keys, then values.
struct HeadsBack {
  Table query_gradient;
  Table gate_gradient;  // Or empty.
  Table kv_gradient;    // Keys, then values.
  Table y;              // May be empty without norms.
  Table y_gradient;
  Table turns;  // A row's cosines, its sines, and the factor of its queries.
  NormValues query_norm;
  NormValues key_norm;
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  int pairs = 0;
  bool interleaved = false;

  int items() const { return y_gradient.rows * (heads + 2 * kv_heads); }
  template <class Team>
  LORAFLEET_WORK void run(const Team& team, int item) const {
    const int row = item / (heads + 2 * kv_heads);
    const int head = item % (heads + 2 * kv_heads);
    const bool is_query = head < heads;
    const int col = (head + (gate_gradient.empty() ? 0 : is_query ? head : heads)) * head_dim;
    const float* from = is_query ? query_gradient.row(row) + head * head_dim
                                 : kv_gradient.row(row) + (head - heads) * head_dim;
    float* to = y_gradient.row(row) + col;
    const float factor = is_query ? turns.row(row)[turns.cols - 1] : 1;
    team.each(head_dim, [=](int i) { to[i] = factor * from[i]; });
    if (head >= heads + kv_heads) return;
    const float* cosines = turns.row(row);
    team.each(pairs, [=, half = pairs, step = interleaved ? 2 : 1, partner = interleaved ? 1 : pairs](int i) {
      to[step * i] = factor * (from[i] * cosines[i] + from[half + i] * cosines[half + i]);
      to[step * i + partner] = factor * (from[half + i] * cosines[i] - from[i] * cosines[half + i]);
    });
    if (!y.empty()) undo_norm(team, is_query ? query_norm : key_norm, y.row(row) + col, to, head_dim);
    if (is_query && !gate_gradient.empty())
      team.each(head_dim, [gates = to + head_dim, of = gate_gradient.row(row) + head * head_dim](int i) {
        gates[i] = of[i];
      });
  }
};

}  // namespace lorafleet::kernels
