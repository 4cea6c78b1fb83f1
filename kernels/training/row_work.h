// The works that take a row at a time: copies, norms, activations, gates and the loss.
#pragma once

#include "kernels/columns.h"
#include "kernels/training/team.h"

namespace lorafleet::kernels {

struct ClearRows {
  Table rows;

  int items() const { return rows.rows; }
  template <class Team>
  LORAFLEET_WORK void run(const Team& team, int row) const {
    team.each(rows.cols, [to = rows.row(row)](int i) { to[i] = 0; });
  }
};

// to = factor × from, or to += that.
struct CopyRows {
  Table from;
  Table to;
  bool adds = false;
  float factor = 1;
  const int* from_rows = nullptr;  // If set, the row of `from` for each of `to`.
  const int* to_rows = nullptr;    // Or the other way round. They are distinct.

  int items() const { return to_rows != nullptr ? from.rows : to.rows; }
  template <class Team>
  LORAFLEET_WORK void run(const Team& team, int row) const {
    const float* source = from.row(from_rows != nullptr ? from_rows[row] : row);
    float* target = to.row(to_rows != nullptr ? to_rows[row] : row);
    if (adds) return team.each(to.cols, [=, by = factor](int i) { target[i] += by * source[i]; });
    team.each(to.cols, [=, by = factor](int i) { target[i] = by * source[i]; });
  }
};

// Moves the gradient of a norm's output to that of its input, and leaves zeros.
struct NormBack {
  NormValues norm;
  Table in;
  Table out_gradient;
  Table in_gradient;

  int items() const { return out_gradient.rows; }
  template <class Team>
  LORAFLEET_WORK void run(const Team& team, int row) const {
    float* gradient = out_gradient.row(row);
    undo_norm(team, norm, in.row(row), gradient, out_gradient.cols);
    team.each(out_gradient.cols, [gradient, to = in_gradient.row(row)](int i) {
      to[i] += gradient[i];
      gradient[i] = 0;
    });
  }
};

// The epilogue Activate again, for a gated layer.
struct ActivateRows {
  model::Activation activation = {};
  Table y;
  Table out;

  int items() const { return y.rows; }
  template <class Team>
  LORAFLEET_WORK void run(const Team& team, int row) const {
    team.each(out.cols,
              [kind = activation, gate = y.row(row), up = y.row(row) + out.cols, to = out.row(row)](int i) {
                to[i] = activation_at(kind, gate[i]).value * factor_at(kind, up[i]).value;
              });
  }
};

// Replaces y by its gradient, and clears `out_gradient`.
struct ActivateBack {
  model::Activation activation = {};
  Table y;
  Table out_gradient;

  int items() const { return y.rows; }
  template <class Team>
  LORAFLEET_WORK void run(const Team& team, int row) const {
    const int cols = out_gradient.cols;
    float* gate = y.row(row);
    float* up = gate + cols;
    float* gradient = out_gradient.row(row);
    const model::Activation kind = activation;
    const auto undo_gated = [=](model::Activation used, int i) {
      const Sloped activated = activation_at(used, gate[i]);
      const Sloped factor = factor_at(used, up[i]);
      gate[i] = gradient[i] * activated.slope * factor.value;
      up[i] = gradient[i] * activated.value * factor.slope;
    };
    if (y.cols == cols) {
      team.each(cols, [=](int i) { gate[i] = gradient[i] * activation_at(kind, gate[i]).slope; });
    } else if (kind == model::Activation::kSilu) {  // As a constant, it lets the compiler use vectors.
      team.each(cols, [=](int i) { undo_gated(model::Activation::kSilu, i); });
    } else {
      team.each(cols, [=](int i) { undo_gated(kind, i); });
    }
    team.each(cols, [=](int i) { gradient[i] = 0; });
  }
};

// For multiplier × norm(in) × activation(gate), whose gradient it overwrites.
struct CombineBack {
  Table gradient;
  Table in;  // May be empty without a norm and a gate.
  Table in_gradient;
  NormValues norm;
  int norm_cols = 0;
  float multiplier = 1;
  Table gate;  // Or empty.
  Table gate_gradient;
  ColumnOrder gate_order;
  model::Activation activation = {};

  int items() const { return gradient.rows; }
  template <class Team>
  LORAFLEET_WORK void run(const Team& team, int row) const {
    for (int first = 0; first < gradient.cols; first += norm_cols) {
      float* own = gradient.row(row) + first;
      const float* values = in.empty() ? nullptr : in.row(row) + first;
      if (!gate.empty()) undo_gate(team, row, first, values, own);
      undo_norm(team, norm, values, own, norm_cols);
      team.each(norm_cols,
                [own, by = multiplier, to = in_gradient.row(row) + first](int i) { to[i] += by * own[i]; });
    }
  }

  template <class Team>
  LORAFLEET_WORK void undo_gate(const Team& team, int row, int first, const float* values, float* own) const {
    float scale = multiplier;
    if (norm.weight != nullptr) {
      const float squares = team.sum(norm_cols, [=](int i) { return values[i] * values[i]; });
      scale /= sqrtf(squares / static_cast<float>(norm_cols) + norm.epsilon);
    }
    const auto gate_at = [&](int i) {
      return activation_at(activation, gate.row(row)[gate_order.place_of(first + i)]);
    };
    const auto term = [&](int i) {
      return own[i] * scale * values[i] * (norm.weight != nullptr ? norm.weight[i] : 1) * gate_at(i).slope;
    };
    float* to = gate_gradient.row(row);
    if (gate_order.run == 1 && gate_order.stride == 0) {
      team.each(1, [&, total = team.sum(norm_cols, term)](int) { to[gate_order.first] += total; });
    } else {
      team.each(norm_cols, [&](int i) { to[gate_order.place_of(first + i)] += term(i); });
    }
    team.each(norm_cols, [&](int i) { own[i] *= gate_at(i).value; });
  }
};

struct TargetRow {
  int token = 0;  // Counted from the first of this rank's, which it may lie outside.
  float weight = 0;
  float sampled = 0;
  model::Loss loss;
};

// Turns the head's y into logits, and those into e^(logit - this rank's highest). Of the zeros in `sums`
// [rows, 2 × ranks + 1], it sets this rank's highest logit and total, and the target's logit if it has that.
struct SumLogits {
  Table y;
  Table sums;
  Table slopes;  // With a cap, it gets the derivative of each logit by its y.
  const TargetRow* targets = nullptr;
  int rank = 0;
  float multiplier = 1;
  float cap = 0;

  int items() const { return y.rows; }
  template <class Team>
  LORAFLEET_WORK void run(const Team& team, int row) const {
    float* logits = y.row(row);
    if (multiplier != 1) team.each(y.cols, [logits, by = multiplier](int i) { logits[i] *= by; });
    if (cap != 0) {
      team.each(y.cols, [logits, most = cap, to = slopes.row(row)](int i) {
        logits[i] = under_cap(logits[i], most);
        to[i] = 1 - logits[i] * logits[i] / (most * most);
      });
    }
    const int token = targets[row].token;
    const float of_target = token >= 0 && token < y.cols ? logits[token] : 0;
    const float highest = team.highest(y.cols, [=](int i) { return logits[i]; });
    team.each(y.cols, [=](int i) { logits[i] = faded(logits[i] - highest); });
    const float total = team.sum(y.cols, [=](int i) { return logits[i]; });
    team.each(1, [&](int) {
      sums.row(row)[2 * rank] = highest;
      sums.row(row)[2 * rank + 1] = total;
      sums.row(row)[sums.cols - 1] = of_target;
    });
  }
};

// Once the ranks have added up their sums, it turns what SumLogits left into the gradient of y.
struct LogitsBack {
  SumLogits summed;

  int items() const { return summed.y.rows; }
  template <class Team>
  LORAFLEET_WORK void run(const Team& team, int row) const {
    const float* sums = summed.sums.row(row);
    const int ranks = summed.sums.cols / 2;
    float highest = sums[0];
    for (int rank = 1; rank < ranks; ++rank) highest = fmaxf(highest, sums[2 * rank]);
    float total = 0;
    for (int rank = 0; rank < ranks; ++rank) total += sums[2 * rank + 1] * faded(sums[2 * rank] - highest);
    const TargetRow& target = summed.targets[row];
    const float logprob = sums[2 * ranks] - highest - logf(total);
    const float slope =
        summed.multiplier * loss_of(target.loss, logprob, target.weight, target.sampled).slope;
    const float factor = -slope * faded(sums[2 * summed.rank] - highest) / total;
    float* gradient = summed.y.row(row);
    team.each(summed.y.cols, [=, token = target.token](int i) {
      gradient[i] = factor * gradient[i] + (i == token ? slope : 0);
    });
    if (summed.cap != 0)
      team.each(summed.y.cols, [gradient, by = summed.slopes.row(row)](int i) { gradient[i] *= by[i]; });
  }
};

}  // namespace lorafleet::kernels
