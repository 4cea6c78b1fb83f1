// The adapters' share of one linear layer: a shrink by A, then an expand by B, both straight from the pool.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "kernels/cpu/context.h"
#include "kernels/cpu/linear/layer_input.h"

namespace lorafleet::kernels::cpu {

// One adapter's change to one module, on one segment.
struct LoraUnit {
  RowRange rows;
  const model::TargetTiles* target = nullptr;
  const std::byte* const* tiles = nullptr;  // All of the adapter's.
  float factor = 0;                         // strength × scale
  float* shrunk = nullptr;                  // [groups][rows][8]: factor × A in.
  const Pair* shrunk_pairs = nullptr;       // The same, for Context::paired.
};

template <class Element>
const Element* piece_at(const LoraUnit& unit, unsigned piece) {
  return reinterpret_cast<const Element*>(unit.tiles[piece / kPiecesPerTile]) +
         piece % kPiecesPerTile * kPieceElements;
}

// The columns of the input that A has. They start at a whole line.
struct ShrinkInput {
  const float* first = nullptr;
  size_t stride = 0;
  int cols = 0;
  PairedRows pairs = {};  // For Context::paired.

  const float* row(int index) const { return first + index * stride; }
};

// One group of a unit's LoRA ranks, on some of its rows.
struct ShrinkTask {
  const LoraUnit* unit = nullptr;
  int group = 0;
  RowRange rows;
};

// Rows that share their adapters, and their expert if the layer is of experts.
struct LoraRun {
  RowRange rows;
  std::span<const WeightedAdapter> adapters;
  int expert = 0;
};

class Lora {
 public:
  // Each of a step's rows appears in the input at most `copies` times.
  Lora(Context& context, int copies);

  // Finds the units of a linear layer, and shrinks `in` for each. Fully sharded, all ranks add theirs up.
  void shrink(int layer, model::Linear linear, std::span<const LoraRun> runs, const LayerInput& in);
  // sums [rows.count, 32] += what those units add to the panel's outputs. Any thread may call this.
  void expand(const Panel& panel, RowRange rows, float* sums) const;

  size_t scratch_bytes() const { return shrunk_.bytes() + shrunk_pairs_.bytes(); }
  void poison() const { shrunk_.poison(); }

 private:
  // Returns how much of `shrunk_` the units take.
  size_t plan(int layer, model::Linear linear, std::span<const LoraRun> runs);

  Context& context_;
  MappedArray<float> shrunk_;
  MappedArray<Pair> shrunk_pairs_;
  // Both are reserved for the largest step.
  std::array<std::vector<LoraUnit>, kMaxModulesPerLinear> units_;  // In row order.
  std::vector<ShrinkTask> tasks_;
  std::optional<Range> outputs_;  // Those that B has, in a fully sharded row-parallel layer.
};

}  // namespace lorafleet::kernels::cpu
