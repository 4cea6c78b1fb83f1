// A block routes a row: an expert's place is the number of those that beat it. One block sorts all pairs.
#include "kernels/cuda/experts/routing.h"
#include "kernels/cuda/linear/epilogue.cuh"
#include "model/limits.h"

namespace lorafleet::kernels::cuda {
namespace {

using model::kMaxExperts;

constexpr int kRouteThreads = 256;
constexpr int kSortThreads = 1024;

// How many of the first `count` come before `index`. Of equal merits the lower index does.
__device__ int place_among(const float* merits, int count, int index) {
  const float own = merits[index];
  int place = 0;
#pragma unroll 8
  for (int other = 0; other < count; ++other)
    place += merits[other] > own || (merits[other] == own && other < index);
  return place;
}

// Every warp makes the same sums, in the same order.
__device__ void turn_into_scores(const RouteArgs& args, const float* logits, float* scores) {
  if (args.scoring == model::Scoring::kSigmoid) {
    for (int i = threadIdx.x; i < args.count; i += kRouteThreads) scores[i] = 1 / (1 + expf(-logits[i]));
    return;
  }
  float highest = -INFINITY, total = 0;
  for (int i = threadIdx.x % kWarpSize; i < args.count; i += kWarpSize) highest = fmaxf(highest, logits[i]);
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2)
    highest = fmaxf(highest, __shfl_xor_sync(kAllLanes, highest, distance));
  for (int i = threadIdx.x % kWarpSize; i < args.count; i += kWarpSize) total += expf(logits[i] - highest);
  total = sum_lanes(total, kWarpSize);
  for (int i = threadIdx.x; i < args.count; i += kRouteThreads) scores[i] = expf(logits[i] - highest) / total;
}

__device__ void bar_worse_groups(const RouteArgs& args, float* merits, float* group_merits) {
  const int size = args.count / args.groups;
  for (int group = threadIdx.x; group < args.groups; group += kRouteThreads) {
    float best = -INFINITY, second = -INFINITY;
    for (int i = group * size; i < (group + 1) * size; ++i) {
      second = fmaxf(second, fminf(best, merits[i]));
      best = fmaxf(best, merits[i]);
    }
    group_merits[group] = args.scoring == model::Scoring::kSigmoid && size > 1 ? best + second : best;
  }
  __syncthreads();
  for (int i = threadIdx.x; i < args.count; i += kRouteThreads) {
    if (place_among(group_merits, args.groups, i / size) >= args.active_groups) merits[i] = -INFINITY;
  }
  __syncthreads();
}

template <class T>
__global__ void __launch_bounds__(kRouteThreads)
    route_row(const RowPlace* rows, const __grid_constant__ LinearResult result, const RouteArgs args) {
  __shared__ float logits[kMaxExperts], scores[kMaxExperts], merits[kMaxExperts];
  __shared__ int chosen[kMaxExperts];
  ExpertChoice* choices = args.choices + blockIdx.x * args.active;
  if (rows[blockIdx.x].slot < 0) {
    for (int i = threadIdx.x; i < args.active; i += kRouteThreads) choices[i] = {kPaddingRow, 0};
    return;
  }
  for (int col = 8 * threadIdx.x; col < args.count; col += 8 * kRouteThreads) {
    const Floats values = ResultRow<T>(result, blockIdx.x).at_float32(col);
#pragma unroll
    for (int i = 0; i < 8; ++i) logits[col + i] = values.at[i];
  }
  __syncthreads();
  turn_into_scores(args, logits, scores);
  for (int i = threadIdx.x; i < args.count; i += kRouteThreads) {
    // A row that has overflowed still goes to distinct experts, and its weights carry the NaN on.
    const float merit = scores[i] + (args.choice_bias != nullptr ? args.choice_bias[i] : 0);
    merits[i] = isfinite(merit) ? merit : 1e30F;
  }
  __syncthreads();
  if (args.active_groups < args.groups) bar_worse_groups(args, merits, logits);

  for (int i = threadIdx.x; i < args.count; i += kRouteThreads)
    chosen[place_among(merits, args.count, i)] = i;
  __syncthreads();
  for (int i = threadIdx.x; i < args.active; i += kRouteThreads) {
    float total = 0;
    for (int other = 0; other < args.active; ++other) total += scores[chosen[other]];
    // Sigmoids may all be zero.
    const float scale = args.expert_scales != nullptr ? args.expert_scales[chosen[i]] : args.scale;
    const int own = chosen[i] - args.first_held;
    choices[i] = {own >= 0 && own < args.held ? own : kOnOtherRank,
                  scores[chosen[i]] / (args.normalize ? total + 1e-20F : 1) * scale};
  }
}

// Sorts pairs [begin, end) within those places, and adds their units to the list.
__device__ void sort_stretch(const SortArgs& args, int begin, int end) {
  __shared__ int counts[kMaxExperts], next_places[kMaxExperts];
  for (int expert = threadIdx.x; expert < args.experts; expert += blockDim.x) counts[expert] = 0;
  __syncthreads();
  for (int pair = begin + threadIdx.x; pair < end; pair += blockDim.x) {
    const int expert = args.choices[pair].expert;
    if (expert >= 0) atomicAdd(&counts[expert], 1);
  }
  __syncthreads();
  for (int expert = threadIdx.x; expert < args.experts; expert += blockDim.x) {
    if (counts[expert] == 0) continue;
    int first = begin;
    for (int before = 0; before < expert; ++before) first += counts[before];
    next_places[expert] = first;
    int unit = atomicAdd(args.unit_count, divide_up(counts[expert], args.unit_rows));
    for (int done = 0; done < counts[expert]; done += args.unit_rows)
      args.units[unit++] = {expert, first + done, min(args.unit_rows, counts[expert] - done)};
  }
  __syncthreads();
  for (int pair = begin + threadIdx.x; pair < end; pair += blockDim.x) {
    const int expert = args.choices[pair].expert;
    if (expert >= 0) args.pairs[atomicAdd(&next_places[expert], 1)] = pair;
  }
}

__global__ void __launch_bounds__(kSortThreads)
    sort_all_pairs(const SortArgs args, int rows, int* other_count) {
  if (threadIdx.x == 0) *args.unit_count = *other_count = 0;
  sort_stretch(args, 0, rows * args.active);
}

// A block for each row, of which a segment's first does the work.
__global__ void __launch_bounds__(kRouteThreads) sort_segment(const SortArgs args, const RowLoras loras) {
  const TermRange range = loras.rows[blockIdx.x];
  if (range.count == 0) return;
  const LoraTerm& term = loras.terms[range.first];
  if (term.first_row == static_cast<int>(blockIdx.x))
    sort_stretch(args, term.first_row * args.active, (term.first_row + term.rows) * args.active);
}

}  // namespace

void route_rows(const Queue& queue, const SlotsView& slots, int rows, const LinearResult& result,
                const RouteArgs& args) {
  const Grid grid = {.blocks = dim3(rows), .threads = kRouteThreads};
  with_type(queue, [&]<class T>(T) { launch(queue, route_row<T>, grid, slots.rows, result, args); });
}

void sort_pairs(const Queue& queue, int rows, const SortArgs& args, int* other_count) {
  const int threads = rows * args.active > kSortThreads ? kSortThreads : kRouteThreads;
  launch(queue, sort_all_pairs, {.blocks = dim3(1), .threads = threads}, args, rows, other_count);
}

void sort_segments(const Queue& queue, int rows, const SortArgs& args, const RowLoras& loras) {
  launch(queue, sort_segment, {.blocks = dim3(rows), .threads = kRouteThreads}, args, loras);
}

}  // namespace lorafleet::kernels::cuda
