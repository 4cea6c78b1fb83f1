// The segmented LoRA kernels. The shrink makes sums = strength × scale × A in; the expand multiplies them by
// B.
#pragma once

#include <cstdint>

#include "kernels/cuda/device/device.h"
#include "kernels/work_list.h"
#include "model/pages.h"

namespace lorafleet::kernels::cuda {

// An adapter's table holds one of these for each model::table_entry, and then the numbers of its pages.
struct alignas(16) TargetEntry {
  int first_a = 0;  // Tile (group, strip) of A is first_a + strip × groups + group.
  int first_b = 0;
  int groups = 0;  // 0 if the adapter leaves the module alone.
  float scale = 0;
};

inline int table_entries(const model::ModelSpec& spec) {
  return spec.layer_count() * model::entries_per_layer(spec.experts.count);
}

inline constexpr int kSplitCols = 2048;  // A shrink block takes so many inputs, and leaves a partial sum.
inline constexpr int kMaxParts = 3;

// Narrow kernels read their counts on the device, so that one graph serves any mix of adapters.
struct LoraCounts {
  int shrink = 0;
  int expand = 0;
};

struct LoraArgs {
  const void* pool = nullptr;
  int tiles_per_page = 0;
  int table_entries = 0;
  int first_entry = 0;  // That of part 0 in this layer.

  int parts = 0;
  int part_starts[kMaxParts + 1] = {};  // Output columns; the last part ends at part_starts[parts].
  int in_cols = 0;
  int in_stride = 0;  // From one row of `in` to the next.
  int out_cols = 0;   // Of `delta`.
  int splits = 0;

  const LoraCounts* counts = nullptr;
  const LoraTerm* terms = nullptr;
  const LoraUnit* shrink_units = nullptr;
  const LoraUnit* expand_units = nullptr;

  const uint16_t* in = nullptr;  // [rows, in_cols]
  float* partials = nullptr;     // [splits, split_sums, 8]
  int split_sums = 0;
  uint16_t* sums = nullptr;  // [sums, 8]: the partials added up, for the wide expand.
  uint16_t* delta = nullptr;
};

// A stretch of a list.
struct UnitRange {
  int first = 0;
  int count = 0;
};

void narrow_shrink(const Queue& queue, const LoraArgs& args, int blocks);
void narrow_expand(const Queue& queue, const LoraArgs& args, int blocks);

void wide_shrink(const Queue& queue, const LoraArgs& args, UnitRange units);
// Each adds up the splits of the first `sums` partial sums: into the first split, or rounded into args.sums.
void join_splits(const Queue& queue, const LoraArgs& args, int sums);
void round_sums(const Queue& queue, const LoraArgs& args, int sums);
void wide_expand(const Queue& queue, const LoraArgs& args, UnitRange units);

// out = silu(gate) × up, where gate and up are the two parts of y + bias + the expand's product.
struct SwigluArgs {
  const uint16_t* y = nullptr;
  const float* bias = nullptr;  // Or null.
  uint16_t* out = nullptr;
};

void wide_expand_swiglu(const Queue& queue, const LoraArgs& args, UnitRange units, const SwigluArgs& swiglu);

}  // namespace lorafleet::kernels::cuda
