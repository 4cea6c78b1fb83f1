// The backward works of a delta net, for the rows of one sequence. model::DeltaNet has the forward formulas.
#pragma once

#include "kernels/columns.h"
#include "kernels/training/team.h"
#include "model/cache.h"

namespace lorafleet::kernels {

struct KeptColumns {
  Table values;
  Table gradient;
  ColumnOrder order;

  constexpr float value(int row, int col) const { return values.row(row)[order.place_of(col)]; }
  constexpr float& gradient_at(int row, int col) const { return gradient.row(row)[order.place_of(col)]; }
};

// A copy of the state from before the first row, in neighbouring pages.
struct StartState {
  const float* pages = nullptr;  // Null at position 0.
  int page_floats = 0;
  int first_block = 0;
  int key_run = 1;  // A block is [key / key_run][column][key % key_run].
  model::StateLayout layout;

  constexpr const float* block(int index) const {
    const int per_page = page_floats / layout.block_floats;
    return pages + int64_t{(first_block + index) / per_page} * page_floats +
           (first_block + index) % per_page * layout.block_floats;
  }
  constexpr float matrix(int head, int key, int col) const {
    if (pages == nullptr) return 0;
    return block(
        head * layout.blocks_per_head +
        col / model::kStateCols)[(key / key_run * model::kStateCols + col % model::kStateCols) * key_run +
                                 key % key_run];
  }
  constexpr float input(int index) const {
    return block(layout.matrix_blocks + index / layout.block_floats)[index % layout.block_floats];
  }
};

struct DeltaTables {
  model::DeltaNet shape;
  int rows = 0;
  int position = 0;
  KeptColumns queries, keys, values, writes, decays;
  const float* convolution = nullptr;
  const float* rates = nullptr;
  const float* decay_bias = nullptr;
  StartState start;
  Table out_gradient;
  Table sums;       // [rows + taps - 1, key heads × channels]: the convolution's, and later their gradients.
  Table convolved;  // [rows, key heads × channels], activated and scaled.
  Table per_head;   // [rows, value heads × head_cols()]
  Table states;     // [value heads × (key_dim + 1), value_dim]: scratch space.
  Table state_gradient;  // [value heads × key_dim, value_dim]: after the last row, and then before the first.

  // The gradients of a query and a key, the value's error and then its gradient, and one number.
  constexpr int head_cols() const { return 2 * shape.key_dim + shape.value_dim + 1; }

  // Where one of a key head's channels comes from. Sets `col` to its column there.
  constexpr const KeptColumns& source(int key_head, int channel, int& col) const {
    const int size = shape.key_dim;
    col = channel < 2 * size ? key_head * size + channel % size
                             : key_head * (shape.channels() - 2 * size) + channel - 2 * size;
    return channel < size ? queries : channel < 2 * size ? keys : values;
  }
  constexpr float tap(int key_head, int back, int channel) const {
    return convolution[((key_head + 1) * shape.taps - 1 - back) * shape.channels() + channel];
  }
  // Of a query, which is part 0, or of a key.
  LORAFLEET_WORK float length_of(int part) const {
    return part == 0 ? 1 / sqrtf(static_cast<float>(shape.key_dim)) : 1;
  }
};

// Fills `sums` and `convolved`.
struct ConvolveAgain {
  DeltaTables t;

  int items() const { return t.rows * t.shape.key_heads; }
  template <class Team>
  LORAFLEET_WORK void run(const Team& team, int item) const {
    const int row = item / t.shape.key_heads;
    const int key_head = item % t.shape.key_heads;
    const int channels = t.shape.channels();
    const int kept = t.shape.taps - 1;
    float* out = t.convolved.row(row) + key_head * channels;
    team.each(channels, [&](int channel) {
      int col = 0;
      const KeptColumns& source = t.source(key_head, channel, col);
      float sum = 0;
      for (int back = 0; back <= kept && back <= t.position + row; ++back) {
        const int in_state = (key_head * kept + (t.position + row - back) % kept) * channels + channel;
        sum += t.tap(key_head, back, channel) *
               (back <= row ? source.value(row - back, col) : t.start.input(in_state));
      }
      t.sums.row(row)[key_head * channels + channel] = sum;
      out[channel] = sum * logistic(sum);
    });
    for (int part = 0; part < 2; ++part) {
      float* head = out + part * t.shape.key_dim;
      const float squares = team.sum(t.shape.key_dim, [=](int i) { return head[i] * head[i]; });
      team.each(t.shape.key_dim, [head, by = t.length_of(part) / sqrtf(squares + model::kDeltaEpsilon)](
                                     int i) { head[i] *= by; });
    }
  }
};

// Goes over a value head's rows three times, so that no row's state need be stored: forward for the queries'
// gradients, backward for the state's, and forward again for the part of the keys' that needs the state.
struct StateBack {
  DeltaTables t;

  struct Row {
    const float* query;
    const float* key;
    const float* value;
    const float* out_gradient;
    float* query_gradient;
    float* key_gradient;
    float* error;
    float* along;  // out · its gradient
    float decay;
    float fade;
    float write;
  };

  int items() const { return t.shape.value_heads; }

  LORAFLEET_WORK Row row_of(int head, int row) const {
    const int keys = t.shape.key_dim;
    const int values = t.shape.value_dim;
    const float* inputs = t.convolved.row(row) + head / t.shape.group() * t.shape.channels();
    float* own = t.per_head.row(row) + head * t.head_cols();
    const float decay = t.decays.value(row, head) + t.decay_bias[head];
    const float softplus = fmaxf(decay, 0) + log1pf(expf(-fabsf(decay)));
    return {inputs,
            inputs + keys,
            inputs + 2 * keys + head % t.shape.group() * values,
            t.out_gradient.row(row) + head * values,
            own,
            own + keys,
            own + 2 * keys,
            own + 2 * keys + values,
            decay,
            faded(-t.rates[head] * softplus),
            logistic(t.writes.value(row, head))};
  }

  // to = the matrix, transposed, times `factors`.
  template <class Team>
  LORAFLEET_WORK static void weigh_rows(const Team& team, const Table& matrix, const float* factors,
                                        float* to) {
    team.each(matrix.cols, [=](int j) { to[j] = 0; });
    for (int i = 0; i < matrix.rows; ++i)
      team.each(matrix.cols, [to, by = factors[i], from = matrix.row(i)](int j) { to[j] += by * from[j]; });
  }

  // to += factor × the matrix × `vector`.
  template <class Team>
  LORAFLEET_WORK static void weigh_cols(const Team& team, const Table& matrix, const float* vector,
                                        float factor, float* to) {
    team.each_apart(matrix.rows, [&](const auto& alone, int i) {
      to[i] +=
          factor * alone.sum(matrix.cols, [vector, of = matrix.row(i)](int j) { return of[j] * vector[j]; });
    });
  }

  // matrix = fade × matrix + factor × left ⊗ right.
  template <class Team>
  LORAFLEET_WORK static void update(const Team& team, const Table& matrix, float fade, float factor,
                                    const float* left, const float* right) {
    for (int i = 0; i < matrix.rows; ++i)
      team.each(matrix.cols, [=, by = factor * left[i], to = matrix.row(i)](int j) {
        to[j] = fade * to[j] + by * right[j];
      });
  }

  // Takes `state` through the rows. On the second pass each row's error has become its value's gradient.
  template <class Team>
  LORAFLEET_WORK void sweep(const Team& team, int head, const Table& state, float* spare,
                            bool is_second) const {
    for (int i = 0; i < state.rows; ++i)
      team.each(state.cols, [&](int j) { state.row(i)[j] = t.start.matrix(head, i, j); });
    for (int index = 0; index < t.rows; ++index) {
      const Row row = row_of(head, index);
      if (is_second) weigh_cols(team, state, row.error, -row.fade, row.key_gradient);
      float* error = is_second ? spare : row.error;
      weigh_rows(team, state, row.key, error);
      team.each(state.cols, [=](int j) { error[j] = row.value[j] - row.fade * error[j]; });
      update(team, state, row.fade, row.write, row.key, error);
      if (is_second) continue;
      team.each(state.rows, [=](int i) { row.query_gradient[i] = row.key_gradient[i] = 0; });
      weigh_cols(team, state, row.out_gradient, 1, row.query_gradient);
      const float along = team.sum(state.rows, [=](int i) { return row.query[i] * row.query_gradient[i]; });
      team.each(1, [=](int) { *row.along = along; });
    }
  }

  template <class Team>
  LORAFLEET_WORK void run(const Team& team, int head) const {
    const int keys = t.shape.key_dim;
    const int values = t.shape.value_dim;
    const Table state = t.states.row_range(head * (keys + 1), keys);
    float* spare = state.row(keys);
    const Table gradient = t.state_gradient.row_range(head * keys, keys);
    sweep(team, head, state, spare, false);
    // The state times its gradient, summed. Before a row, that is the gradient of the logarithm of its fade.
    float overlap = 0;
    for (int i = 0; i < keys; ++i)
      overlap += team.sum(values, [&](int j) { return state.row(i)[j] * gradient.row(i)[j]; });
    for (int index = t.rows - 1; index >= 0; --index) {
      const Row row = row_of(head, index);
      update(team, gradient, 1, 1, row.query, row.out_gradient);
      weigh_cols(team, gradient, row.error, row.write, row.key_gradient);
      weigh_rows(team, gradient, row.key, spare);
      const float of_write = team.sum(values, [=](int j) { return spare[j] * row.error[j]; });
      team.each(values, [=](int j) { row.error[j] = row.write * spare[j]; });
      overlap += *row.along - team.sum(values, [=](int j) { return row.error[j] * row.value[j]; });
      team.each(1, [&](int) {
        t.writes.gradient_at(index, head) += of_write * row.write * (1 - row.write);
        t.decays.gradient_at(index, head) -= overlap * t.rates[head] * logistic(row.decay);
      });
      update(team, gradient, row.fade, -row.fade, row.key, row.error);
    }
    sweep(team, head, state, spare, true);
  }
};

// From `per_head` to the gradients of `sums`. It overwrites `convolved`.
struct ScalesBack {
  DeltaTables t;

  int items() const { return t.rows * t.shape.key_heads; }
  template <class Team>
  LORAFLEET_WORK void run(const Team& team, int item) const {
    const int row = item / t.shape.key_heads;
    const int key_head = item % t.shape.key_heads;
    const int size = t.shape.key_dim;
    float* sums = t.sums.row(row) + key_head * t.shape.channels();
    float* gradient = t.convolved.row(row) + key_head * t.shape.channels();
    const float* heads = t.per_head.row(row) + key_head * t.shape.group() * t.head_cols();
    team.each(2 * size, [&](int i) {
      gradient[i] = 0;
      for (int own = 0; own < t.shape.group(); ++own) gradient[i] += heads[own * t.head_cols() + i];
    });
    team.each(t.shape.channels() - 2 * size, [&](int i) {
      gradient[2 * size + i] =
          heads[i / t.shape.value_dim * t.head_cols() + 2 * size + i % t.shape.value_dim];
    });
    for (int part = 0; part < 2; ++part) {
      float* own = gradient + part * size;
      const auto in = [of = sums + part * size](int i) { return of[i] * logistic(of[i]); };
      const float squares = team.sum(size, [=](int i) { return in(i) * in(i); }) + model::kDeltaEpsilon;
      const float along = team.sum(size, [=](int i) { return in(i) * own[i]; }) / squares;
      team.each(size, [=, by = t.length_of(part) / sqrtf(squares)](int i) {
        own[i] = by * (own[i] - along * in(i));
      });
    }
    team.each(t.shape.channels(),
              [=](int i) { sums[i] = gradient[i] * activation_at(model::Activation::kSilu, sums[i]).slope; });
  }
};

// From the gradients of `sums`, with those of the rows that follow, to those of the inputs.
struct ConvolveBack {
  DeltaTables t;

  int items() const { return t.rows * t.shape.key_heads; }
  template <class Team>
  LORAFLEET_WORK void run(const Team& team, int item) const {
    const int row = item / t.shape.key_heads;
    const int key_head = item % t.shape.key_heads;
    team.each(t.shape.channels(), [&](int channel) {
      float sum = 0;
      for (int back = 0; back < t.shape.taps; ++back)
        sum +=
            t.tap(key_head, back, channel) * t.sums.row(row + back)[key_head * t.shape.channels() + channel];
      int col = 0;
      const KeptColumns& source = t.source(key_head, channel, col);
      source.gradient_at(row, col) += sum;
    });
  }
};

}  // namespace lorafleet::kernels
