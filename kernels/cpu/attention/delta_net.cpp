// A prompt goes in chunks of positions. Each block of the state stays in the first-level cache while a whole
// chunk passes through it. A position's arithmetic is that of a decode step, so its bits do not depend on the
// chunks.
#include "kernels/cpu/attention/delta_net.h"

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention/delta_net.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/device/vectors.h"

HWY_BEFORE_NAMESPACE();
namespace lorafleet::kernels::cpu::HWY_NAMESPACE {
namespace {

constexpr int kChunkPositions = 32;
constexpr int kBlockVectors = model::kStateCols / kLanes;

// A thread's scratch space is rows of channels: the convolution's inputs, with those before the chunk first,
// and then its outputs.
struct DeltaScratch {
  size_t stride;  // A block may be read past the last value.
  size_t outputs;
  size_t floats;

  explicit DeltaScratch(const model::DeltaNet& delta)
      : stride(round_up(delta.channels(), kLineCols) + model::kStateCols),
        outputs((delta.taps - 1 + kChunkPositions) * stride),
        floats(outputs + kChunkPositions * stride) {}
};

// What one position does to one block.
struct DeltaUpdate {
  const float* query;
  const float* key;
  const float* value;
  float fade;
  float write;
};

HWY_INLINE void update_block(float* block, int key_dim, const DeltaUpdate& update, float* out, int cols) {
  // Two keys at a time hide the latency of the sums.
  Vec sums[2][kBlockVectors];
  for (int v = 0; v < kBlockVectors; ++v) sums[0][v] = sums[1][v] = splat(0);
  for (int i = 0; i < key_dim; i += 2) {
    for (int odd = 0; odd < 2; ++odd) {
      for (int v = 0; v < kBlockVectors; ++v)
        sums[odd][v] = hn::MulAdd(splat(update.key[i + odd]),
                                  load(block + (i + odd) * model::kStateCols + v * kLanes), sums[odd][v]);
    }
  }
  const Vec fade = splat(update.fade);
  Vec change[kBlockVectors];
  for (int v = 0; v < kBlockVectors; ++v) {
    const Vec error = hn::NegMulAdd(fade, hn::Add(sums[0][v], sums[1][v]), load(update.value + v * kLanes));
    change[v] = hn::Mul(error, splat(update.write));
    sums[0][v] = sums[1][v] = splat(0);
  }
  for (int i = 0; i < key_dim; i += 2) {
    for (int odd = 0; odd < 2; ++odd) {
      const Vec key = splat(update.key[i + odd]);
      const Vec query = splat(update.query[i + odd]);
      for (int v = 0; v < kBlockVectors; ++v) {
        float* place = block + (i + odd) * model::kStateCols + v * kLanes;
        const Vec state = hn::MulAdd(key, change[v], hn::Mul(fade, load(place)));
        store(state, place);
        sums[odd][v] = hn::MulAdd(query, state, sums[odd][v]);
      }
    }
  }
  for (int v = 0; v < kBlockVectors && v * kLanes < cols; ++v)
    store_up_to(hn::Add(sums[0][v], sums[1][v]), out + v * kLanes, cols - v * kLanes);
}

class DeltaTask {
 public:
  DeltaTask(const Context& context, const DeltaNetArgs& args, int first_row, int key_head, float* scratch)
      : context_(context),
        args_(args),
        delta_(context.setup.spec.delta),
        state_(state_layout(delta_)),
        layout_(delta_),
        first_row_(first_row),
        first_(context.step.place(first_row)),
        key_head_(key_head),
        kept_(delta_.taps - 1),
        scratch_(scratch) {}

  void run(int rows) {
    for (int back = 1; back <= kept_; ++back) {
      std::fill_n(inputs(-back), delta_.channels(), 0.0F);
      for_history(first_.position - back, [&](float* kept, int channel, int count) {
        std::copy_n(kept, count, inputs(-back) + channel);
      });
    }
    for (int done = 0; done < rows; done += kChunkPositions) {
      const int count = std::min(kChunkPositions, rows - done);
      for (int i = 0; i < count; ++i) convolve(first_row_ + done + i, i);
      for (int own = 0; own < delta_.group(); ++own) update_head(own, done, count);
      std::copy(inputs(count - kept_), inputs(count), inputs(-kept_));
    }
    for (int back = 1; back <= std::min(kept_, rows); ++back)
      for_history(first_.position + rows - back, [&](float* kept, int channel, int count) {
        std::copy_n(inputs(-back) + channel, count, kept);
      });
  }

 private:
  float* inputs(int place) const { return scratch_ + (kept_ + place) * layout_.stride; }
  float* outputs(int place) const { return scratch_ + layout_.outputs + place * layout_.stride; }
  float* block_at(int block) const {
    return context_.pool->state_block(first_.slot->page_tables, args_.cache, block);
  }
  static const float* column(const Columns& columns, int row, int col) {
    return unwrap(*columns.rows).row(row) + columns.order.place_of(col);
  }

  // Calls `body` for each piece of a position's inputs in the state. One before the first has none.
  template <class Body>
  void for_history(int position, const Body& body) const {
    const int channels = delta_.channels();
    for (int channel = 0; channel < channels && position >= 0;) {
      const auto [block, offset] =
          std::div((key_head_ * kept_ + position % kept_) * channels + channel, state_.block_floats);
      const int count = std::min(channels - channel, state_.block_floats - offset);
      body(block_at(state_.matrix_blocks + block) + offset, channel, count);
      channel += count;
    }
  }

  void convolve(int row, int place) const {
    const int size = delta_.key_dim;
    const int channels = delta_.channels();
    const int values = channels - 2 * size;
    std::copy_n(column(args_.queries, row, key_head_ * size), size, inputs(place));
    std::copy_n(column(args_.keys, row, key_head_ * size), size, inputs(place) + size);
    std::copy_n(column(args_.values, row, key_head_ * values), values, inputs(place) + 2 * size);

    const float* weights = values_of(args_.convolution) + key_head_ * delta_.taps * channels;
    float* out = outputs(place);
    for (int i = 0; i < channels; i += kLanes) {
      Vec sum = splat(0);
      for (int tap = 0; tap < delta_.taps; ++tap)
        sum = hn::MulAdd(load_up_to(weights + tap * channels + i, channels - i),
                         load(inputs(place - kept_ + tap) + i), sum);
      store(times_sigmoid(sum, sum), out + i);
    }
    scale_to(1 / std::sqrt(static_cast<float>(size)), out);
    scale_to(1, out + size);
  }

  void scale_to(float length, float* head) const {
    const float factor = length / std::sqrt(dot(head, head, delta_.key_dim) + model::kDeltaEpsilon);
    for (int i = 0; i < delta_.key_dim; ++i) head[i] *= factor;
  }

  // `own` counts among the key head's value heads. The chunk starts `done` rows into the run.
  void update_head(int own, int done, int count) const {
    const int head = key_head_ * delta_.group() + own;
    DeltaUpdate updates[kChunkPositions];
    for (int i = 0; i < count; ++i) {
      const float decay =
          *column(args_.decays, first_row_ + done + i, head) + values_of(args_.decay_bias)[head];
      const float softplus = std::max(decay, 0.0F) + std::log1p(std::exp(-std::abs(decay)));
      updates[i] = {.query = outputs(i),
                    .key = outputs(i) + delta_.key_dim,
                    .value = outputs(i) + 2 * delta_.key_dim + own * delta_.value_dim,
                    .fade = hn::GetLane(exponential(splat(-values_of(args_.rates)[head] * softplus))),
                    .write = 1 / (1 + std::exp(-*column(args_.writes, first_row_ + done + i, head)))};
    }
    for (int col = 0; col < delta_.value_dim; col += model::kStateCols) {
      float* block = block_at(head * state_.blocks_per_head + col / model::kStateCols);
      if (first_.position + done == 0) std::fill_n(block, state_.block_floats, 0.0F);
      for (int i = 0; i < count; ++i) {
        float* out = unwrap(*args_.out).row(first_row_ + done + i) + head * delta_.value_dim + col;
        update_block(block, delta_.key_dim, updates[i], out, delta_.value_dim - col);
        updates[i].value += model::kStateCols;
      }
    }
  }

  const Context& context_;
  const DeltaNetArgs& args_;
  const model::DeltaNet& delta_;
  model::StateLayout state_;
  DeltaScratch layout_;
  int first_row_;
  RowPlace first_;
  int key_head_;
  int kept_;  // The positions whose inputs the state keeps.
  float* scratch_;
};

void run_key_head(const Context& context, const DeltaNetArgs& args, RowRange rows, int key_head,
                  float* scratch) {
  DeltaTask(context, args, rows.first, key_head, scratch).run(rows.count);
}

}  // namespace
}  // namespace lorafleet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lorafleet::kernels::cpu {

HWY_EXPORT(run_key_head);

DeltaNets::DeltaNets(Context& context)
    : context_(context),
      floats_per_thread_(HWY_NAMESPACE::DeltaScratch(context.setup.spec.delta).floats),
      scratch_(floats_per_thread_ * context.threads.threads()) {}

void DeltaNets::run(const DeltaNetArgs& args) {
  runs_.clear();
  for (int row = 0; const Run& run : context_.step.batch().runs) {
    if (run.rows > 0) runs_.push_back({row, run.rows});
    row += run.rows;
  }
  // A long run's tasks are far apart, so that the threads start with equal shares.
  const auto count = static_cast<int>(runs_.size());
  context_.threads.run(count * context_.setup.spec.delta.key_heads, [&](int task, int thread) {
    HWY_DYNAMIC_DISPATCH(run_key_head)(context_, args, runs_[task % count], task / count,
                                       &scratch_[thread * floats_per_thread_]);
  });
}

}  // namespace lorafleet::kernels::cpu
#endif
