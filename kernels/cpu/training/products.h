// The backward pass's matrix products, in float32. For weights stored in pairs, the gradient is first rounded
// to bfloat16.
#pragma once

#include <span>

#include "kernels/cpu/device/thread_pool.h"
#include "kernels/cpu/handles.h"
#include "kernels/training/training.h"

namespace lorafleet::kernels::cpu {

void multiply_tables(ThreadPool& threads, std::span<const TableProduct> products);

// in_gradient += y_gradient × the weights of `panels`.
struct BackProduct {
  const CpuMatrix& matrix;
  std::span<const Panel> panels;
  Table y_gradient;
  Table in_gradient;
  float* scratch;  // Of back_scratch_floats.
};

void multiply_by_panels(ThreadPool& threads, const BackProduct& product);

}  // namespace lorafleet::kernels::cpu
