// What every operation of the CPU back end works with.
#pragma once

#include <optional>

#include "kernels/backend.h"
#include "kernels/cpu/device/processor.h"
#include "kernels/cpu/device/thread_pool.h"
#include "kernels/cpu/page_pool.h"
#include "kernels/cpu/step.h"

namespace lorafleet::kernels::cpu {

struct Context {
  explicit Context(BackendSetup backend_setup)
      : setup(std::move(backend_setup)), threads(setup.threads), step(setup) {}

  const BackendSetup setup;
  // Whether products round their factors to bfloat16, and take them in pairs.
  const bool paired = setup.may_narrow_inputs && setup.pages.dtype == DType::kBfloat16 && has_pair_products();
  ThreadPool threads;
  Step step;
  std::optional<PagePool> pool;  // From make_pool on.
};

}  // namespace lorafleet::kernels::cpu
