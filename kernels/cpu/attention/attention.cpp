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

constexpr int kChunkKeys = 256;
// So many queries go through a chunk together, and their scores stay in the first-level cache. A task with
// more first copies the chunk into the factors' type.
constexpr int kQueriesAtOnce = kLanes == 16 ? 16 : 24;
constexpr int kScoresStride = kChunkKeys + kHalfLine;
constexpr float kLog2E = 1.44269504F;
// A chunk's spans, and two more to prefetch.
constexpr int kSpansInHand = kChunkKeys / kSpanTokens + 2;

// The positions from `begin` up to, but without, `end`.
struct Positions {
  int begin;
  int end;

  bool empty() const { return begin >= end; }
  Positions within(Positions other) const { return {std::max(begin, other.begin), std::min(end, other.end)}; }
};

// A query's part of a thread's scratch space. Pairs take the place of the values that they are rounded from.
struct QueryLayout {
  static constexpr int kHighest = 0;                    // In every lane.
  static constexpr int kTotals = kHighest + kHalfLine;  // Lane by lane.
  static constexpr int kQuery = kTotals + kHalfLine;    // [head_dim], scaled.
  int output;  // [head_dim] in whole lines, not yet divided by the total.
  size_t stride;

  explicit QueryLayout(int head_dim)
      : output(kQuery + round_up(head_dim, kLineCols)),
        stride(odd_lines(output + round_up(head_dim, kLineCols))) {}
};

// The copy of a chunk's keys, and that of its values, lie in front of the queries.
constexpr size_t copy_floats(int head_dim) {
  return static_cast<size_t>(kChunkKeys) * round_up(head_dim, kLineCols);
}

// The keys of two spans, as a line for each element of a head, or for each two.
template <class Element, class Factor>
struct KeyLines {
  const Element* const* spans;
  int head_dim;

  template <class Visit>
  HWY_INLINE void for_each(bool prefetches, Visit visit) const {
    constexpr int kStep = kIsPair<Factor> ? 2 * kSpanTokens : kSpanTokens;
    const int span_keys = head_dim * kSpanTokens;
    const Element* const own[4] = {spans[0], spans[1], spans[2], spans[3]};
    const auto line_at = [&](int at) { return SplitLine<Element>{own[0] + at, own[1] + at}; };
    for (int i = 0, at = 0; at < span_keys; ++i, at += kStep) {
      // These spans' values and the next two spans' keys.
      for (int span = 0; prefetches && span < 2; ++span) {
        prefetch(own[span] + span_keys + at);
        prefetch(own[span + 2] + at);
      }
      if constexpr (kIsPair<Factor>) {
        visit(i, PairedLine<SplitLine<Element>>{line_at(at), line_at(at + kSpanTokens)});
      } else {
        visit(i, line_at(at));
      }
    }
  }
};

// 32 columns of a chunk's values, as a line for each key, or for each two. Past head_dim these are other
// data, and their sums are never used.
template <class Element, class Factor>
struct ValueLines {
  const Element* const* spans;
  Positions keys;  // Within the chunk.
  int head_dim;
  int col;  // Counted from a span's start.

  template <class Visit>
  HWY_INLINE void for_each(bool /*prefetches*/, Visit visit) const {
    constexpr int kKeys = kIsPair<Factor> ? 2 : 1;
    const auto split = [](const Element* line) { return SplitLine<Element>{line, line + kHalfLine}; };
    for (int key = keys.begin / kKeys * kKeys; key < keys.end;) {
      const Element* line = spans[key / kSpanTokens] + key % kSpanTokens * head_dim + col;
      for (const int end = std::min(keys.end, round_up(key + 1, kSpanTokens)); key < end;
           key += kKeys, line += kKeys * head_dim) {
        if constexpr (kIsPair<Factor>) {
          // A position outside `keys` may hold anything, so its partner stands in. Its weight is zero.
          visit(key / 2, PairedLine<SplitLine<Element>>{split(key < keys.begin ? line + head_dim : line),
                                                        split(key + 1 < end ? line + head_dim : line)});
        } else {
          visit(key, split(line));
        }
      }
    }
  }
};

// A copy of either, in the factors' type.
template <class Factor>
struct CopiedLines {
  const Factor* lines;
  Positions places;

  template <class Visit>
  HWY_INLINE void for_each(bool /*prefetches*/, Visit visit) const {
#pragma GCC unroll 2
    for (int place = places.begin; place < places.end; ++place)
      visit(place, WholeLine<Factor>{lines + place * kLineCols});
  }
};

// Each line times a query's factor at its place: an element of the query, or the weight of a key.
template <class Factor, class Lines>
struct LineTerms {
  const Factor* factors;
  size_t stride;
  Lines lines;

  template <class Block>
  HWY_INLINE void add_to(Block& block, int first_row) const {
    const Factor* own = factors + first_row * stride;
    lines.for_each(first_row == 0, [&](int place, auto line) HWY_ATTR
                   __attribute__((always_inline)) { block.add(own + place, stride, line); });
  }
};

// The score of each of `kQueries` against one position of a latent cache.
template <int kQueries, class Element>
HWY_INLINE void score_latent(const Element* key, int size, const float* states, size_t stride,
                             float* scores) {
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
    scores[query * kScoresStride] = sum;
  }
}

int key_size(const model::ModelSpec& spec, model::HeadShape heads) {
  return spec.latent.used() ? spec.kv_elements() : heads.head_dim;
}

// With paired factors, queries and weights are rounded to bfloat16, as a GPU rounds them.
template <class Element, class Factor>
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
        key_copy_(reinterpret_cast<Factor*>(scratch)),
        value_copy_(key_copy_ + copy_floats(head_dim_)),
        states_(scratch + 2 * copy_floats(head_dim_)) {}

  void run() {
    for (int query = 0; query < queries_; ++query) start(query);
    const Positions seen = seen_by({0, queries_});
    for (int chunk = seen.begin / kChunkKeys * kChunkKeys; chunk < seen.end; chunk += kChunkKeys) {
      find_spans(chunk, seen);
      if (copies_) copy_chunk(in_chunk(seen, chunk));
      for (int first = 0; first < queries_; first += kQueriesAtOnce)
        add_chunk(chunk, {first, std::min(kQueriesAtOnce, queries_ - first)});
    }
    for (int query = 0; query < queries_; ++query) finish(query);
  }

 private:
  static Positions in_chunk(Positions positions, int chunk) {
    return Positions{positions.begin - chunk, positions.end - chunk}.within({0, kChunkKeys});
  }

  float* state_of(int query) const { return states_ + query * layout_.stride; }

  float* head_of(const Rows& rows, int query) const {
    return unwrap(rows).row(rows_.first + query / group_) + (first_head_ + query % group_) * head_dim_;
  }

  Positions seen_by(int query) const {
    const int end = first_.position + query / group_ + 1;
    const int window = args_.window;
    return {window == 0 ? 0 : std::max(0, end - window), std::max(end, first_.sees_until)};
  }

  Positions seen_by(RowRange queries) const {
    return {seen_by(queries.first).begin, seen_by(queries.first + queries.count - 1).end};
  }

  void scale_head(const float* from, float factor, float* to) const {
    for (int i = 0; i < head_dim_; i += kLanes) {
      store_up_to(hn::Mul(load_up_to(from + i, head_dim_ - i), splat(factor)), to + i, head_dim_ - i);
    }
  }

  void start(int query) const {
    float* state = state_of(query);
    const float* sinks = values_of(args_.sinks);
    store(splat(sinks != nullptr ? sinks[first_head_ + query % group_] : -kInfinity),
          state + QueryLayout::kHighest);
    store(splat(0), state + QueryLayout::kTotals);
    state[QueryLayout::kTotals] = sinks != nullptr ? 1 : 0;
    prefetch_to_write(head_of(*args_.out, query), head_dim_ * sizeof(float));
    float* scaled = state + QueryLayout::kQuery;
    scale_head(head_of(*args_.queries, query), args_.scale, scaled);
    if constexpr (kIsPair<Factor>) round_all(scaled, head_dim_, reinterpret_cast<Factor*>(scaled));
    for (int i = 0; i < round_up(head_dim_, kLineCols); i += kLanes)
      store(splat(0), state + layout_.output + i);
  }

  void finish(int query) const {
    const float* state = state_of(query);
    scale_head(state + layout_.output, 1 / sum_of_lanes(load(state + QueryLayout::kTotals)),
               head_of(*args_.out, query));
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

  static Positions lines_of(Positions terms) {
    return kIsPair<Factor> ? Positions{terms.begin / 2, ceil_div(terms.end, 2)} : terms;
  }

  KeyLines<Element, Factor> key_lines(int key) const { return {spans_ + key / kSpanTokens, head_dim_}; }
  Factor* copy_of_keys(int key) const { return key_copy_ + key * lines_of({0, head_dim_}).end; }

  ValueLines<Element, Factor> value_lines(Positions keys, int col) const {
    return {spans_, keys, head_dim_, (latent_.used() ? 0 : kSpanTokens * head_dim_) + col};
  }
  Factor* copy_of_values(int col) const { return value_copy_ + col * lines_of({0, kChunkKeys}).end; }

  HWY_NOINLINE void copy_chunk(Positions keys) const {
    const auto copy = [](const auto lines, Factor* to) HWY_ATTR {
      lines.for_each(true, [&](int place, auto line) HWY_ATTR
                     __attribute__((always_inline)) { copy_line(line, to + place * kLineCols); });
    };
    for (int key = keys.begin / kLineCols * kLineCols; key < keys.end; key += kLineCols)
      copy(key_lines(key), copy_of_keys(key));
    for (int col = 0; col < head_dim_; col += kLineCols) copy(value_lines(keys, col), copy_of_values(col));
  }

  void add_chunk(int chunk, RowRange queries) {
    const Positions keys = in_chunk(seen_by(queries), chunk);
    if (keys.empty()) return;
    latent_.used() ? score_latents(queries, keys) : score(queries, keys);
    for (int i = 0; i < queries.count; ++i)
      weigh(state_of(queries.first + i), scores_ + i * kScoresStride,
            in_chunk(seen_by(queries.first + i), chunk), keys);
    for (int col = 0; col < (latent_.used() ? latent_.kv_rank : head_dim_); col += kLineCols) {
      copies_ ? multiply_values(queries, col, CopiedLines<Factor>{copy_of_values(col), lines_of(keys)})
              : multiply_values(queries, col, value_lines(keys, col));
    }
  }

  // Each query's scores become its elements times the lines.
  template <class Lines>
  HWY_NOINLINE void multiply_keys(RowRange queries, int key, const Lines lines) {
    using Terms = LineTerms<Factor, Lines>;
    const auto* elements = reinterpret_cast<const Factor*>(state_of(queries.first) + QueryLayout::kQuery);
    for_each_block(queries.count, Accumulation<Terms>{
                                      scores_ + key, kScoresStride, {elements, layout_.stride, lines}, true});
  }

  // Each query's output gains its weights times the lines.
  template <class Lines>
  HWY_NOINLINE void multiply_values(RowRange queries, int col, const Lines lines) const {
    accumulate(queries.count, state_of(queries.first) + layout_.output + col, layout_.stride,
               LineTerms<Factor, Lines>{reinterpret_cast<const Factor*>(scores_), kScoresStride, lines});
  }

  void score(RowRange queries, Positions keys) {
    for (int key = keys.begin / kLineCols * kLineCols; key < keys.end; key += kLineCols) {
      copies_ ? multiply_keys(queries, key, CopiedLines<Factor>{copy_of_keys(key), lines_of({0, head_dim_})})
              : multiply_keys(queries, key, key_lines(key));
    }
  }

  void score_latents(RowRange queries, Positions keys) {
    constexpr int kAtOnce = 8;
    for (int i = 0; i < queries.count;) {
      const bool many = i + kAtOnce <= queries.count;
      const float* states = state_of(queries.first + i);
      for (int key = keys.begin; key < keys.end; ++key) {
        const Element* position = spans_[key / kSpanTokens] + key % kSpanTokens * head_dim_;
        float* scores = scores_ + i * kScoresStride + key;
        many ? score_latent<kAtOnce>(position, head_dim_, states, layout_.stride, scores)
             : score_latent<1>(position, head_dim_, states, layout_.stride, scores);
      }
      i += many ? kAtOnce : 1;
    }
  }

  // Turns a query's scores for `keys` into weights, which are zero outside `visible`.
  void weigh(float* state, float* scores, Positions visible, Positions keys) const {
    const int begin = keys.begin / kLineCols * kLineCols;
    const int end = round_up(keys.end, kLineCols);
    if (visible.empty()) return std::fill(scores, scores + end, 0.0F);
    for (int key = begin; key < end && args_.cap != 0; key += kLanes)
      store(capped(load(scores + key), args_.cap), scores + key);
    hide(scores, {begin, visible.begin});
    hide(scores, {visible.end, end});

    Vec highs[2] = {load(state + QueryLayout::kHighest), splat(-kInfinity)};
    for (int key = begin; key < end; key += 2 * kLanes) {
      highs[0] = hn::Max(highs[0], load(scores + key));
      highs[1] = hn::Max(highs[1], load(scores + key + kLanes));
    }
    const Vec highest = raise_highest(state, hn::Max(highs[0], highs[1]));
    Vec totals = load(state + QueryLayout::kTotals);
    for (int key = begin; key < end; key += 2 * kLanes) {
      const Vec first = weights_of(hn::Sub(load(scores + key), highest));
      const Vec second = weights_of(hn::Sub(load(scores + key + kLanes), highest));
      if constexpr (kIsPair<Factor>) {
        store(round_to_pairs<Factor>(first, second), scores + key / 2);
      } else {
        store(first, scores + key);
        store(second, scores + key + kLanes);
      }
      totals = hn::Add(totals, hn::Add(first, second));
    }
    store(totals, state + QueryLayout::kTotals);
  }

  HWY_INLINE static void hide(float* scores, Positions hidden) {
    for (int key = hidden.begin / kLanes * kLanes; key < hidden.end; key += kLanes) {
      const auto inside = hn::AndNot(hn::FirstN(Floats(), std::max(hidden.begin - key, 0)),
                                     hn::FirstN(Floats(), std::min(hidden.end - key, kLanes)));
      store(hn::IfThenElse(inside, splat(-kInfinity), load(scores + key)), scores + key);
    }
  }

  HWY_INLINE static Vec weights_of(Vec below_highest) {
    if constexpr (kIsPair<Factor>) {
      return rough_power_of_two<Factor>(hn::Mul(below_highest, splat(kLog2E)));
    } else {
      return exponential(below_highest);
    }
  }

  // Fades what the query has summed so far, if any of `highs` tops its highest score. Returns the new one.
  HWY_INLINE Vec raise_highest(float* state, Vec highs) const {
    const Vec before = load(state + QueryLayout::kHighest);
    if (hn::AllFalse(Floats(), hn::Gt(highs, before))) return before;
    const Vec highest = hn::MaxOfLanes(Floats(), highs);
    const Vec fade = weights_of(hn::Sub(before, highest));
    store(highest, state + QueryLayout::kHighest);
    store(hn::Mul(load(state + QueryLayout::kTotals), fade), state + QueryLayout::kTotals);
    float* output = state + layout_.output;
    for (int i = 0; i < head_dim_; i += kLanes) store(hn::Mul(load(output + i), fade), output + i);
    return highest;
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
  bool copies_ = queries_ > kQueriesAtOnce && !latent_.used();
  Factor* key_copy_;
  Factor* value_copy_;
  float* states_;
  alignas(64) float scores_[kQueriesAtOnce * kScoresStride];  // Later their exponentials.
  const Element* spans_[kSpansInHand] = {};
};

void attend(const Context& context, const AttentionArgs& args, RowRange rows, Heads heads, float* scratch) {
  with_kv_type(context.setup.pages, [&]<class Element>(Element) {
    const auto run = [&]<class Factor>(Factor) {
      AttentionTask<Element, Factor>(context, args, rows, heads, scratch).run();
    };
    if constexpr (!std::is_same_v<Element, float>) {
      if (context.paired && !context.setup.spec.latent.used() && args.cache.heads.head_dim % 2 == 0)
        return if_native(run);
    }
    run(float{});
  });
}

}  // namespace
}  // namespace lorafleet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lorafleet::kernels::cpu {
namespace {

HWY_EXPORT(attend);

constexpr int kQueriesPerTask = 192;

// All heads read the one latent, but a lone request's must still spread over the threads.
int heads_per_task(const model::ModelSpec& spec, model::HeadShape heads) {
  return spec.latent.used() ? std::gcd(spec.heads, 8) : spec.heads / heads.kv_heads;
}

}  // namespace

Attention::Attention(Context& context, model::HeadShape heads)
    : context_(context), group_(heads_per_task(context.setup.spec, heads)) {
  rows_per_task_ = std::max(1, kQueriesPerTask / group_);
  const int key_size = HWY_NAMESPACE::key_size(context.setup.spec, heads);
  floats_per_thread_ = 2 * HWY_NAMESPACE::copy_floats(key_size) +
                       HWY_NAMESPACE::QueryLayout(key_size).stride * rows_per_task_ * group_;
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
