// A step's lists of the adapters with extras, and the kernels that apply those to a GEMM's result.
#pragma once

#include <span>

#include "kernels/backend.h"
#include "kernels/cuda/device/upload.h"
#include "kernels/cuda/lora/lora.h"
#include "kernels/extras.h"

namespace lorafleet::kernels::cuda {

// Which kernels are launched depends on the reach alone, so that one graph serves any mix that has it.
struct StepExtras {
  model::Reach reach = model::Reach::kNone;  // With kNone the lists are stale.
  ExtrasView view;
  const ExtrasUnit* units = nullptr;
  const int* unit_count = nullptr;
};

// The lists keep their addresses, so graphs can name them.
class ExtrasLists {
 public:
  ExtrasLists(const BackendSetup& setup, int max_rows);

  // `rows` includes those that only pad the step.
  StepExtras stage(std::span<const Segment> segments, int rows, const PoolView& pool, Upload& upload) const;

 private:
  DeviceArray<ExtrasTerm> terms_;
  DeviceArray<TermRange> rows_;
  DeviceArray<ExtrasUnit> units_;
  DeviceArray<int> unit_count_;
};

// y = W in, before the delta and the bias.
struct BaseProduct {
  const uint16_t* in = nullptr;  // [rows, in_cols]
  void* y = nullptr;             // [rows, stride]
  bool in_float32 = false;       // Of y.
  int rows = 0;
  int in_cols = 0;
  int stride = 0;
  int first_site = 0;
  int parts = 0;
  int part_starts[kMaxParts] = {};
  int widest_part = 0;  // For any adapter.
};

// Computes again the outputs whose rows of W an adapter replaces or adds.
void replace_outputs(const Queue& queue, const StepExtras& extras, const BaseProduct& product);
void scale_and_shift(const Queue& queue, const StepExtras& extras, const BaseProduct& product);

}  // namespace lorafleet::kernels::cuda
