// Attention with a running softmax, one chunk of keys at a time. Chunks start at fixed positions and a hidden
// key adds an exact zero, so a row's bits do not depend on the rows that share its task.
#include "kernels/cpu/attention/attention.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention/attention.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/device/register_block.h"

HWY_BEFORE_NAMESPACE();
namespace lorafleet::kernels::cpu::HWY_NAMESPACE {
namespace {

constexpr int kChunkKeys = 128;
// A chunk's spans, and two more to prefetch.
constexpr int kSpansInHand = kChunkKeys / kSpanTokens + 2;

// The positions from `begin` up to, but without, `end`.
struct Positions {
  int begin;
  int end;

  bool empty() const { return begin >= end; }
  Positions within(Positions other) const { return {std::max(begin, other.begin), std::min(end, other.end)}; }
};

// A query's part of a thread's scratch space.
struct QueryLayout {
  static constexpr int kScores = 0;  // [kChunkKeys]; later their exponentials.
  static constexpr int kHighest = kChunkKeys;
  static constexpr int kTotal = kHighest + 1;
  static constexpr int kQuery = kChunkKeys + kHalfLine;  // [head_dim], scaled.
  int output;  // [head_dim] in whole lines, not yet divided by the total.
  size_t stride;

  explicit QueryLayout(int head_dim)
      : output(kQuery + round_up(head_dim, kLineCols)), stride(output + round_up(head_dim, kLineCols)) {}
};

// Scores against the keys of two spans.
template <class Element>
struct KeyTerms {
  const float* queries;
  size_t stride;
  const Element* const* spans;
  int head_dim;

  template <class Block>
  HWY_INLINE void add_to(Block& block, int first_row) const {
    const int span_keys = head_dim * kSpanTokens;
    for (int i = 0, at = 0; i < head_dim; ++i, at += kSpanTokens) {
      if (first_row == 0) {
        // These spans' values and the next two spans' keys.
        for (int span = 0; span < 2; ++span) {
          prefetch(spans[span] + span_keys + at);
          prefetch(spans[span + 2] + at);
        }
      }
      block.add(queries + first_row * stride + i, stride, SplitLine<Element>{spans[0] + at, spans[1] + at});
    }
  }
};

// The score of each of `kQueries` against one position of a latent cache.
template <int kQueries, class Element>
HWY_INLINE void score_latent(const Element* key, int size, float* states, size_t stride, int place) {
  const float* queries = states + QueryLayout::kQuery;
  Vec sums[kQueries];
#pragma GCC unroll 8
  for (Vec& sum : sums) sum = splat(0);
  const int whole = size / kLanes * kLanes;
  for (int i = 0; i < whole; i += kLanes) {
    const Vec part = load(key + i);
#pragma GCC unroll 8
    for (int query = 0; query < kQueries; ++query)
      sums[query] = hn::MulAdd(part, load(queries + query * stride + i), sums[query]);
  }
#pragma GCC unroll 8
  for (int query = 0; query < kQueries; ++query) {
    float sum = sum_of_lanes(sums[query]);
    for (int i = whole; i < size; ++i) sum = std::fma(widen(key[i]), queries[query * stride + i], sum);
    states[query * stride + QueryLayout::kScores + place] = sum;
  }
}

int key_size(const model::ModelSpec& spec, model::HeadShape heads) {
  return spec.latent.used() ? spec.kv_elements() : heads.head_dim;
}

// 32 columns of a chunk's values. Past head_dim these are other data, and their sums are never used.
template <class Element>
struct ValueTerms {
  const float* weights;
  size_t stride;
  const Element* const* spans;
  Positions keys;  // Within the chunk.
  int head_dim;
  int col;  // Counted from a span's start.

  template <class Block>
  HWY_INLINE void add_to(Block& block, int first_row) const {
    for (int key = keys.begin; key < keys.end;) {
      const Element* line = spans[key / kSpanTokens] + key % kSpanTokens * head_dim + col;
      for (const int end = std::min(keys.end, round_up(key + 1, kSpanTokens)); key < end;
           ++key, line += head_dim) {
        block.add(weights + first_row * stride + key, stride, SplitLine<Element>{line, line + kHalfLine});
      }
    }
  }
};

template <class Element>
class AttentionTask {
 public:
  AttentionTask(const Context& context, const AttentionArgs& args, RowRange rows, Heads heads, float* scratch)
      : context_(context),
        args_(args),
        rows_(rows),
        latent_(context.setup.spec.latent),
        first_head_(heads.first),
        head_dim_(key_size(context.setup.spec, args.cache.heads)),
        group_(heads.count),
        queries_(rows.count * group_),
        first_(context.step.place(rows.first)),
        layout_(head_dim_),
        scratch_(scratch) {}

  void run() {
    for (int query = 0; query < queries_; ++query) start(query);
    const int value_size = latent_.used() ? latent_.kv_rank : head_dim_;
    const int first_value = latent_.used() ? 0 : kSpanTokens * head_dim_;
    const Positions seen{seen_by(0).begin, seen_by(queries_ - 1).end};
    for (int chunk = seen.begin / kChunkKeys * kChunkKeys; chunk < seen.end; chunk += kChunkKeys) {
      const Positions keys = in_chunk(seen, chunk);
      find_spans(chunk, seen);
      latent_.used() ? score_latents(keys) : score(keys);
      for (int query = 0; query < queries_; ++query)
        weigh(state_of(query), in_chunk(seen_by(query), chunk), keys);
      for (int col = 0; col < value_size; col += kLineCols) {
        accumulate(queries_, scratch_ + layout_.output + col, layout_.stride,
                   ValueTerms<Element>{scratch_, layout_.stride, spans_, keys, head_dim_, first_value + col});
      }
    }
    for (int query = 0; query < queries_; ++query) finish(query);
  }

 private:
  static Positions in_chunk(Positions positions, int chunk) {
    return Positions{positions.begin - chunk, positions.end - chunk}.within({0, kChunkKeys});
  }

  float* state_of(int query) const { return scratch_ + query * layout_.stride; }

  float* head_of(const Rows& rows, int query) const {
    return unwrap(rows).row(rows_.first + query / group_) + (first_head_ + query % group_) * head_dim_;
  }

  Positions seen_by(int query) const {
    const int end = first_.position + query / group_ + 1;
    const int window = args_.window;
    return {window == 0 ? 0 : std::max(0, end - window), end};
  }

  void scale_head(const float* from, float factor, float* to) const {
    for (int i = 0; i < head_dim_; i += kLanes) {
      store_up_to(hn::Mul(load_up_to(from + i, head_dim_ - i), splat(factor)), to + i, head_dim_ - i);
    }
  }

  void start(int query) const {
    float* state = state_of(query);
    const float* sinks = values_of(args_.sinks);
    state[QueryLayout::kHighest] = sinks != nullptr ? sinks[first_head_ + query % group_] : -kInfinity;
    state[QueryLayout::kTotal] = sinks != nullptr ? 1 : 0;
    scale_head(head_of(*args_.queries, query), args_.scale, state + QueryLayout::kQuery);
    std::fill(state + layout_.output, state + layout_.stride, 0.0F);
  }

  void finish(int query) const {
    const float* state = state_of(query);
    scale_head(state + layout_.output, 1 / state[QueryLayout::kTotal], head_of(*args_.out, query));
  }

  // A span with none of `seen` may have no page, so its nearest neighbour stands in for it.
  void find_spans(int chunk, Positions seen) {
    const int kv_head = latent_.used() ? 0 : first_head_ / group_;
    for (int span = 0; span < kSpansInHand; ++span) {
      const int position = std::clamp(chunk + span * kSpanTokens, seen.begin, seen.end - 1);
      spans_[span] = reinterpret_cast<const Element*>(
          context_.pool->span_at(first_.slot->page_tables, args_.cache, kv_head, position));
    }
  }

  void score(Positions keys) const {
    for (int key = keys.begin / kLineCols * kLineCols; key < keys.end; key += kLineCols) {
      for (int query = 0; query < queries_; ++query) std::fill_n(state_of(query) + key, kLineCols, 0.0F);
      const Element* const* spans = spans_ + key / kSpanTokens;
      accumulate(queries_, scratch_ + key, layout_.stride,
                 KeyTerms<Element>{scratch_ + QueryLayout::kQuery, layout_.stride, spans, head_dim_});
    }
  }

  void score_latents(Positions keys) const {
    constexpr int kAtOnce = 8;
    for (int query = 0; query < queries_;) {
      const bool many = query + kAtOnce <= queries_;
      for (int key = keys.begin; key < keys.end; ++key) {
        const Element* position = spans_[key / kSpanTokens] + key % kSpanTokens * head_dim_;
        many ? score_latent<kAtOnce>(position, head_dim_, state_of(query), layout_.stride, key)
             : score_latent<1>(position, head_dim_, state_of(query), layout_.stride, key);
      }
      query += many ? kAtOnce : 1;
    }
  }

  // Turns a query's scores for `keys` into weights, which are zero outside `visible`.
  void weigh(float* state, Positions visible, Positions keys) const {
    float* scores = state + QueryLayout::kScores;
    const int begin = keys.begin / kLanes * kLanes;
    const int end = round_up(keys.end, kLanes);
    if (visible.empty()) return std::fill(scores + begin, scores + end, 0.0F);
    for (int key = begin; key < end && args_.cap != 0; key += kLanes)
      store(capped(load(scores + key), args_.cap), scores + key);
    std::fill(scores + begin, scores + visible.begin, -kInfinity);
    std::fill(scores + visible.end, scores + end, -kInfinity);

    Vec highs = splat(state[QueryLayout::kHighest]);
    for (int key = begin; key < end; key += kLanes) highs = hn::Max(highs, load(scores + key));
    const float highest = max_of_lanes(highs);
    Vec totals = splat(0);
    for (int key = begin; key < end; key += kLanes) {
      const Vec weights = exponential(hn::Sub(load(scores + key), splat(highest)));
      store(weights, scores + key);
      totals = hn::Add(totals, weights);
    }
    const float fade = hn::GetLane(exponential(splat(state[QueryLayout::kHighest] - highest)));
    scale_head(state + layout_.output, fade, state + layout_.output);
    state[QueryLayout::kHighest] = highest;
    state[QueryLayout::kTotal] = state[QueryLayout::kTotal] * fade + sum_of_lanes(totals);
  }

  const Context& context_;
  const AttentionArgs& args_;
  RowRange rows_;
  const model::LatentAttention& latent_;
  int first_head_;
  int head_dim_;
  int group_;
  int queries_;  // Row by row, and within a row head by head.
  RowPlace first_;
  QueryLayout layout_;
  float* scratch_;
  const Element* spans_[kSpansInHand] = {};
};

void attend(const Context& context, const AttentionArgs& args, RowRange rows, Heads heads, float* scratch) {
  with_element_type(context.setup.pages.dtype, [&]<class Element>(Element) {
    AttentionTask<Element>(context, args, rows, heads, scratch).run();
  });
}

}  // namespace
}  // namespace lorafleet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lorafleet::kernels::cpu {
namespace {

HWY_EXPORT(attend);

constexpr int kQueriesPerTask = 48;

// All heads read the one latent, but a lone request's must still spread over the threads.
int heads_per_task(const model::ModelSpec& spec, model::HeadShape heads) {
  return spec.latent.used() ? std::gcd(spec.heads, 8) : spec.heads / heads.kv_heads;
}

}  // namespace

Attention::Attention(Context& context, model::HeadShape heads)
    : context_(context), group_(heads_per_task(context.setup.spec, heads)) {
  rows_per_task_ = std::max(1, kQueriesPerTask / group_);
  floats_per_thread_ = HWY_NAMESPACE::QueryLayout(HWY_NAMESPACE::key_size(context.setup.spec, heads)).stride *
                       rows_per_task_ * group_;
  scratch_ = MappedArray<float>(floats_per_thread_ * context.threads.threads());
  row_blocks_.reserve(context.setup.limits.max_rows);
}

void Attention::plan() {
  row_blocks_.clear();
  int first_row = 0;
  for (const Run& run : context_.step.batch().runs) {
    for (int row = 0; row < run.rows; row += rows_per_task_) {
      row_blocks_.push_back({first_row + row, std::min(rows_per_task_, run.rows - row)});
    }
    first_row += run.rows;
  }
}

void Attention::run(const AttentionArgs& args) {
  const int blocks = static_cast<int>(row_blocks_.size());
  context_.threads.run(blocks * (context_.setup.spec.heads / group_), [&](int task, int thread) {
    HWY_DYNAMIC_DISPATCH(attend)(context_, args, row_blocks_[task % blocks],
                                 Heads{task / blocks * group_, group_},
                                 &scratch_[thread * floats_per_thread_]);
  });
}

}  // namespace lorafleet::kernels::cpu
#endif
