// Copies what a step has computed to the backward pass's tables, in float32.
#pragma once

#include "kernels/cuda/experts/routing.h"
#include "kernels/cuda/linear/epilogue.h"
#include "kernels/training/table.h"

namespace lorafleet::kernels::cuda {

// The result's y may be any rows, with `y_stride` numbers from one to the next.
void keep_result(const Queue& queue, const LinearResult& result, bool in_float32, int y_stride,
                 const Table& to);
// `bias` is null, or has a row for each expert.
void keep_pairs(const Queue& queue, const ExpertChoice* choices, const uint16_t* y, const float* bias,
                const Table& to);
// `pages` is the slot's table.
void keep_kv(const Queue& queue, const KvView& kv, const int* pages, const Table& to);

}  // namespace lorafleet::kernels::cuda
