// Draws or scores one token a block. Every sum that threads race to add to is an integer, so results repeat.
#include <cfloat>

#include "kernels/cuda/device/launch.cuh"
#include "kernels/cuda/device/numbers.cuh"
#include "kernels/cuda/sample/sample.h"
#include "kernels/random.h"

namespace lorafleet::kernels::cuda {
namespace {

using model::Token;
using model::TokenValue;

constexpr int kThreads = 1024;
static_assert(kThreads >= model::kMaxLogitBiases && kThreads >= model::kMaxStopTokens &&
              kThreads >= model::kMaxAllowedTokens);
static_assert(kThreads == kWarpSize * kWarpSize);

// Ranks below every token.
__device__ constexpr TokenValue nothing() { return {INT32_MAX, -INFINITY}; }

// One row of logits. Thread i owns tokens 4i to 4i + 3 of every 4,096.
struct Logits {
  const float* values;
  int vocab;

  template <class Visit>
  __device__ void for_own(Visit visit) const {
    constexpr int kAtOnce = 4, kStride = 4 * kThreads;
    for (int first = 4 * threadIdx.x; first < vocab; first += kAtOnce * kStride) {
      float4 fours[kAtOnce];
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) {
        if (first + i * kStride < vocab)
          fours[i] = *reinterpret_cast<const float4*>(values + first + i * kStride);
      }
#pragma unroll
      for (int i = 0; i < 4 * kAtOnce; ++i) {
        const Token token = first + i / 4 * kStride + i % 4;
        const float4& four = fours[i / 4];
        if (token < vocab)
          visit(token, i % 4 == 0 ? four.x : i % 4 == 1 ? four.y : i % 4 == 2 ? four.z : four.w);
      }
    }
  }
};

// Every thread gets the result.
template <class Value, class Join>
__device__ Value reduce_block(Value value, Join join) {
  __shared__ Value warp_values[kWarpSize];
  const auto reduce_warp = [&](Value own) {
    for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
      own = join(own, __shfl_xor_sync(kAllLanes, own, distance));
    }
    return own;
  };
  value = reduce_warp(value);
  if (threadIdx.x % kWarpSize == 0) warp_values[threadIdx.x / kWarpSize] = value;
  __syncthreads();
  value = warp_values[threadIdx.x % kWarpSize];
  __syncthreads();
  return reduce_warp(value);
}

__device__ bool ranks_above(const TokenValue& a, const TokenValue& b) {
  return a.value > b.value || (a.value == b.value && a.token < b.token);
}

__device__ TokenValue best_of_block(const TokenValue& own) {
  const float value = reduce_block(own.value, [](float a, float b) { return fmaxf(a, b); });
  return {reduce_block(own.value == value ? own.token : INT32_MAX, [](int a, int b) { return min(a, b); }),
          value};
}

// ---- Bars, bias and penalties

// `seen` is twice the times that the token was generated, plus 1 if it is in the prompt.
__device__ float penalized(const SlotSettings& settings, float logit, int seen) {
  if (seen == 0) return logit;
  logit = logit > 0 ? logit / settings.repetition_penalty : logit * settings.repetition_penalty;
  const int generated = seen / 2;
  return generated == 0 ? logit
                        : logit - (settings.frequency_penalty * generated + settings.presence_penalty);
}

// Bars the tokens that are not allowed, and those that would complete a barred sequence.
__device__ void bar_tokens(const SlotsView& slots, const SampleRow& row, const SlotSettings& settings,
                           float* logits) {
  if (settings.allowed_tokens > 0) {
    TokenValue kept = nothing();
    if (threadIdx.x < settings.allowed_tokens)
      kept.token = slots.allowed_tokens[row.slot * model::kMaxAllowedTokens + threadIdx.x];
    if (kept.token < row.vocab) kept.value = logits[kept.token];
    __syncthreads();
    for (Token token = threadIdx.x; token < row.vocab; token += kThreads) logits[token] = -INFINITY;
    __syncthreads();
    if (kept.token < row.vocab) logits[kept.token] = kept.value;
    __syncthreads();
  }
  const Token* generated =
      slots.tokens + static_cast<int64_t>(row.slot) * slots.max_tokens + settings.prompt_length;
  for (int index = threadIdx.x; index < settings.barred_tokens; index += kThreads) {
    const Token token = model::barred_token(slots.barred_sequences + row.slot * model::kMaxBarredTokens,
                                            index, generated, max(row.position - settings.prompt_length, 0));
    if (token != model::kNoToken && token < row.vocab) logits[token] = -INFINITY;
  }
}

// Returns `logits` themselves if nothing applies. The scratch row holds counts first, and then the result.
__device__ Logits adjust(const SampleCall& call, const SampleRow& row, const SlotSettings& settings,
                         const Logits& logits) {
  const bool bars_stops = row.position - settings.prompt_length < settings.min_tokens;
  const bool penalizes =
      settings.repetition_penalty != 1 || settings.frequency_penalty != 0 || settings.presence_penalty != 0;
  const bool bars_tokens = settings.allowed_tokens > 0 || settings.barred_tokens > 0;
  if (settings.biases == 0 && !bars_stops && !penalizes && !bars_tokens) return logits;

  float* adjusted = call.adjusted + static_cast<int64_t>(blockIdx.x) * call.cols;
  int* seen = reinterpret_cast<int*>(adjusted);
  for (Token token = threadIdx.x; token < logits.vocab; token += kThreads) seen[token] = 0;
  __syncthreads();
  const Token* history = call.slots.tokens + static_cast<int64_t>(row.slot) * call.slots.max_tokens;
  for (int i = threadIdx.x; penalizes && i < row.position; i += kThreads) {
    i < settings.prompt_length ? atomicOr(seen + history[i], 1) : atomicAdd(seen + history[i], 2);
  }
  __syncthreads();

  // An adapter with a smaller vocabulary may lack a biased token or a stop token.
  TokenValue biased = nothing();
  if (threadIdx.x < settings.biases)
    biased = call.slots.biases[row.slot * model::kMaxLogitBiases + threadIdx.x];
  if (biased.token < logits.vocab) {
    biased.value =
        penalized(settings, logits.values[biased.token] + biased.value, __ldcg(seen + biased.token));
  }
  __syncthreads();
#pragma unroll 8
  for (Token token = threadIdx.x; token < logits.vocab; token += kThreads) {
    seen[token] = __float_as_int(penalized(settings, logits.values[token], __ldcg(seen + token)));
  }
  __syncthreads();
  if (biased.token < logits.vocab) adjusted[biased.token] = biased.value;
  __syncthreads();
  if (bars_tokens) bar_tokens(call.slots, row, settings, adjusted);
  if (bars_stops && threadIdx.x < settings.stop_tokens) {
    const Token stop = call.slots.stop_tokens[row.slot * model::kMaxStopTokens + threadIdx.x];
    if (stop < logits.vocab) adjusted[stop] = -INFINITY;
  }
  __syncthreads();
  return {adjusted, logits.vocab};
}

// What the mask allows stays above what it bars, even a stop token that min_tokens holds back.
__device__ Logits apply_mask(const SampleCall& call, const SampleRow& row, const Logits& logits) {
  if (row.mask_words == 0) return logits;
  const uint32_t* mask = call.masks + static_cast<int64_t>(blockIdx.x) * call.mask_stride;
  float* masked = call.adjusted + static_cast<int64_t>(blockIdx.x) * call.cols;
  for (Token token = threadIdx.x; token < logits.vocab; token += kThreads) {
    const bool allowed = token / 32 < row.mask_words && (mask[token / 32] >> token % 32 & 1) != 0;
    masked[token] = allowed ? fmaxf(logits.values[token], -FLT_MAX) : -INFINITY;
  }
  __syncthreads();
  return {masked, logits.vocab};
}

// ---- min_p, top_k and top_p

// A token's depth is (highest logit - its logit) / temperature; in fixed point, its key. The draw's noise
// spans less than 20, so tokens deeper than 32 can never win, and share the key that no limit includes.
struct Depths {
  Logits logits;
  float highest;
  float coldness;

  static constexpr unsigned kTooDeep = ~0U;
  __device__ float of(float logit) const { return (highest - logit) * coldness; }
  __device__ static unsigned key_of(float depth) {
    return depth < 32 ? __float2uint_rz(depth * 0x1p27F) : kTooDeep;
  }
};

struct Prefix {
  uint64_t before;  // The sum over the threads before this one.
  uint64_t total;
};

__device__ Prefix scan_block(uint64_t own) {
  __shared__ uint64_t warp_totals[kWarpSize];
  const int lane = threadIdx.x % kWarpSize, warp = threadIdx.x / kWarpSize;
  const auto scan_warp = [&](uint64_t sum) {
    for (int distance = 1; distance < kWarpSize; distance *= 2) {
      const uint64_t lower = __shfl_up_sync(kAllLanes, sum, distance);
      if (lane >= distance) sum += lower;
    }
    return sum;
  };
  const uint64_t within = scan_warp(own);
  if (lane == kWarpSize - 1) warp_totals[warp] = within;
  __syncthreads();
  const uint64_t warp_total = warp_totals[lane], warps = scan_warp(warp_total);
  __syncthreads();
  return {__shfl_sync(kAllLanes, warps - warp_total, warp) + within - own,
          __shfl_sync(kAllLanes, warps, kWarpSize - 1)};
}

// The lowest limit on keys that keeps `top_k` tokens or, if that is 0, `top_p` of the mass within `limit`. It
// finds the key's digits from the top, with a histogram for each. Equal logits stay or go together.
__device__ __noinline__ unsigned tighten(const Depths depths, unsigned limit, int top_k, float top_p) {
  constexpr int kDigitBits = 11, kBins = 1 << kDigitBits;
  static_assert(kBins == 2 * kThreads);
  __shared__ uint2 bins[kBins];  // Low and high words: shared memory adds only 32 bits at once.
  __shared__ unsigned found_digit;
  __shared__ uint64_t still_wanted;
  uint64_t wanted = top_k;
  unsigned found = 0;
  for (int known_from = 32; known_from > 0; known_from -= kDigitBits) {
    const int shift = max(0, known_from - kDigitBits);
    const unsigned unknown = ~0U >> (32 - known_from);
    bins[2 * threadIdx.x] = bins[2 * threadIdx.x + 1] = {};
    __syncthreads();
    depths.logits.for_own([&](Token, float logit) {
      const float depth = depths.of(logit);
      const unsigned key = Depths::key_of(depth);
      if (key > limit || (key & ~unknown) != found) return;
      const unsigned weight = top_k > 0 ? 1 : __float2uint_rn(__expf(-depth) * 0x1p31F);
      uint2& bin = bins[(key & unknown) >> shift];
      if (atomicAdd(&bin.x, weight) + weight < weight) atomicAdd(&bin.y, 1);
    });
    __syncthreads();

    const auto bin_at = [&](int i) { return uint64_t{bins[i].y} << 32 | bins[i].x; };
    const uint64_t first = bin_at(2 * threadIdx.x), both = first + bin_at(2 * threadIdx.x + 1);
    const Prefix prefix = scan_block(both);
    if (wanted == 0)
      wanted = static_cast<uint64_t>(fmax(1.0, ceil(static_cast<double>(top_p) * prefix.total)));
    if (wanted > prefix.total) return limit;
    if (prefix.before < wanted && wanted <= prefix.before + both) {
      const bool second = wanted > prefix.before + first;
      found_digit = 2 * threadIdx.x + second;
      still_wanted = wanted - prefix.before - (second ? first : 0);
    }
    __syncthreads();
    found |= found_digit << shift;
    wanted = still_wanted;
  }
  return found;
}

// Tokens have the softmax of their logits at this coldness, but none whose key is past the limit.
struct Shape {
  float coldness = 1;
  unsigned limit = Depths::kTooDeep;
};

// Sets `shape`, unless the choice is greedy.
__device__ Token draw(const SlotSettings& settings, int position, const Logits& logits,
                      const TokenValue& best, Shape& shape) {
  if (best.token == nothing().token) return 0;  // Every token is barred.
  if (settings.temperature == 0 || !isfinite(best.value)) return best.token;
  const Depths depths = {logits, best.value, fminf(1 / settings.temperature, FLT_MAX)};
  unsigned limit = Depths::kTooDeep - 1;
  if (settings.min_p > 0) limit = min(limit, Depths::key_of(-logf(settings.min_p)));
  if (settings.top_k > 0 && settings.top_k < logits.vocab) limit = tighten(depths, limit, settings.top_k, 0);
  if (settings.top_p < 1) limit = tighten(depths, limit, 0, settings.top_p);
  shape = {depths.coldness, limit == Depths::kTooDeep - 1 ? Depths::kTooDeep : limit};

  const uint64_t key = draw_key(settings.seed, settings.choice, position);
  TokenValue own = nothing();
#pragma unroll 4
  for (Token token = threadIdx.x; token < logits.vocab; token += kThreads) {
    const float depth = depths.of(logits.values[token]);
    if (Depths::key_of(depth) > limit) continue;
    const float score = -depth - logf(-logf(draw_uniform(key, token)));
    if (score > own.value) own = {token, score};
  }
  return best_of_block(own).token;
}

// ---- Log-probabilities

// `own` is the best of this thread's tokens. When one is reported, the block finds its owner's next best.
__device__ void report(const Logits& logits, Shape shape, TokenValue own, TokenValue best, Token token,
                       int count, SampleResult& result) {
  const Depths depths = {logits, best.value, shape.coldness};
  const auto is_kept = [&](float logit) {
    return logit > -INFINITY && Depths::key_of(depths.of(logit)) <= shape.limit;
  };
  float total = 0;
  logits.for_own([&](Token, float logit) { total += is_kept(logit) ? __expf(-depths.of(logit)) : 0; });
  const float log_total = logf(reduce_block(total, [](float a, float b) { return a + b; }));
  if (threadIdx.x == 0) result.logprob = -depths.of(logits.values[token]) - log_total;
  for (int i = 0; i < count && is_kept(best.value); ++i) {
    if (threadIdx.x == 0) result.top[result.top_count++] = {best.token, -depths.of(best.value) - log_total};
    if (i + 1 == count) break;
    const int owner = best.token / 4 % kThreads;
    TokenValue next = nothing();
    for (Token other = (threadIdx.x / 4 * kThreads + owner) * 4 + threadIdx.x % 4; other < logits.vocab;
         other += kThreads * kThreads) {
      const TokenValue candidate = {other, logits.values[other]};
      if (ranks_above(best, candidate) && ranks_above(candidate, next)) next = candidate;
    }
    next = best_of_block(next);
    if (threadIdx.x == owner) own = next;
    best = best_of_block(own);
  }
}

__device__ int rank_of(const Logits& logits, Token token) {
  const float least = logits.values[token];
  int count = 0;
  logits.for_own([&](Token, float logit) { count += logit >= least; });
  return reduce_block(count, [](int a, int b) { return a + b; });
}

struct Survey {
  TokenValue best = nothing();
  bool finite = true;
};

__device__ Survey survey_own(const Logits& logits) {
  Survey survey;
  logits.for_own([&](Token token, float logit) {
    survey.finite &= isfinite(logit);
    if (logit > survey.best.value) survey.best = {token, logit};
  });
  return survey;
}

__device__ void begin_result(SampleResult& result, Token token, int rank) {
  result.token = token;
  result.logprob = 0;
  result.top_count = 0;
  result.rank = rank;
}

// A block has few registers for each thread, so what is needed after the draw is read or worked out again.
__global__ void __launch_bounds__(kThreads) sample_row(const __grid_constant__ SampleCall call) {
  const SampleRow& row = call.rows[blockIdx.x];
  const SlotSettings& settings = call.slots.settings[row.slot];
  const auto unadjusted = [&] {
    return Logits{call.logits + static_cast<int64_t>(blockIdx.x) * call.cols, row.vocab};
  };
  const auto held = [&] {
    return call.slots.tokens + static_cast<int64_t>(row.slot) * call.slots.max_tokens + row.position;
  };

  Logits logits = unadjusted();
  const Survey own = survey_own(logits);
  if (__syncthreads_and(own.finite) == 0) {
    if (threadIdx.x != 0) return;
    if (row.use == LogitUse::kSample) *held() = 0;
    begin_result(call.results[blockIdx.x], model::kNoToken, 0);
    return;
  }
  Shape shape;
  Token token = 0;
  int rank = 0;
  if (row.use == LogitUse::kScore) {
    token = *held();
    if (settings.top_logprobs >= 0) rank = rank_of(logits, token);
  } else {
    const float* before = logits.values;
    logits = apply_mask(call, row, adjust(call, row, settings, logits));
    const TokenValue best = best_of_block(logits.values == before ? own.best : survey_own(logits).best);
    token = draw(settings, row.position, logits, best, shape);
    if (threadIdx.x == 0 && row.use == LogitUse::kSample) *held() = token;
    if (settings.processed_logprobs == 0) {
      logits = unadjusted();
      shape = {};
    }
  }
  SampleResult& result = call.results[blockIdx.x];
  if (threadIdx.x == 0) begin_result(result, token, rank);
  if (settings.top_logprobs < 0) return;
  const TokenValue own_best = survey_own(logits).best;
  report(logits, shape, own_best, best_of_block(own_best), token, min(settings.top_logprobs, row.vocab),
         result);
}

__global__ void gather_row(const SampleRow* rows, const uint16_t* in, uint16_t* out, int cols) {
  const int from = rows[blockIdx.x].row;
  for (int col = 8 * threadIdx.x; col < cols; col += 8 * blockDim.x) {
    eight_at(out, blockIdx.x, cols, col) = eight_at(in, from, cols, col);
  }
}

}  // namespace

void gather_rows(const Queue& queue, const SampleRow* rows, int count, const uint16_t* in, uint16_t* out,
                 int cols) {
  launch(queue, gather_row, {.blocks = dim3(count), .threads = 512}, rows, in, out, cols);
}

void sample_rows(const Queue& queue, const SampleCall& call, int count) {
  launch(queue, sample_row, {.blocks = dim3(count), .threads = kThreads}, call);
}

}  // namespace lorafleet::kernels::cuda
