// Chooses each row's experts, and sorts the (row, expert) pairs by expert. Pair p is choice p % active of row
// p / active.
#pragma once

#include "kernels/cuda/linear/epilogue.h"
#include "kernels/cuda/linear/product.h"
#include "kernels/cuda/lora/row_loras.h"

namespace lorafleet::kernels::cuda {

inline constexpr int kPaddingRow = -1;
inline constexpr int kOnOtherRank = -2;

struct alignas(8) ExpertChoice {
  int expert = 0;  // Among those that this rank holds; or one of the two above.
  float weight = 0;
};

// model::Experts, without what a kernel cannot take.
struct RouteArgs {
  int count = 0;
  int active = 0;
  int groups = 0;
  int active_groups = 0;
  model::Scoring scoring = model::Scoring::kSoftmax;
  bool normalize = false;
  float scale = 0;
  const float* choice_bias = nullptr;    // Or null.
  const float* expert_scales = nullptr;  // Or null.
  ExpertChoice* choices = nullptr;       // [rows, active], the best first.
  int first_held = 0;
  int held = 0;
};

// `result` is in float32.
void route_rows(const Queue& queue, const SlotsView& slots, int rows, const LinearResult& result,
                const RouteArgs& args);

struct SortArgs {
  const ExpertChoice* choices = nullptr;
  int active = 0;
  int experts = 0;
  int unit_rows = 0;
  int* pairs = nullptr;
  PairUnit* units = nullptr;
  int* unit_count = nullptr;
};

// The order among one expert's pairs is not fixed. No bit of a pair's result depends on its place.
// It also clears `other_count`, for sort_segments.
void sort_pairs(const Queue& queue, int rows, const SortArgs& args, int* other_count);
// The same within each segment that has adapters, so that a unit's pairs share those too.
void sort_segments(const Queue& queue, int rows, const SortArgs& args, const RowLoras& loras);

}  // namespace lorafleet::kernels::cuda
