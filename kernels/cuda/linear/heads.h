// The epilogue StoreKv in all its forms. store_kv is faster, and serves the plain one.
#pragma once

#include "kernels/cuda/linear/epilogue.h"

namespace lorafleet::kernels::cuda {

inline constexpr int kMaxWideHeadDim = 512;

// What sets it apart from the plain one.
struct HeadTraits {
  int modules = 3;
  bool norms_values = false;
  bool interleaved = false;
  float query_growth = 0;
  int growth_period = 1;
  uint16_t* gates = nullptr;
  float* spanned_squares = nullptr;  // With norms that span heads: [rows, 2], of the queries and the keys.

  bool is_plain() const {
    return modules == 3 && !norms_values && !interleaved && query_growth == 0 && gates == nullptr &&
           spanned_squares == nullptr;
  }
};

// Leaves this rank's shares of the mean squares in `squares`.
void share_of_mean_squares(const Queue& queue, int rows, const LinearResult& result, int ranks,
                           float* squares);
// `result` is in float32. `own_norms` has no rows if no adapter of the step replaces a norm.
void store_any_heads(const Queue& queue, const SlotsView& slots, int rows, const LinearResult& result,
                     const StoreKvArgs& args, const HeadTraits& traits, const HeadNorms& own_norms);

}  // namespace lorafleet::kernels::cuda
