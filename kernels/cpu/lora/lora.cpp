// Plans a linear layer's LoRA units, and computes their shrink and expand.
#include "kernels/cpu/lora/lora.h"

#include <algorithm>

#include "base/error.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/lora/lora.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/device/register_block.h"

HWY_BEFORE_NAMESPACE();
namespace lorafleet::kernels::cpu::HWY_NAMESPACE {
namespace {

using model::kTileRanks;

// A shrink keeps one vector of partial sums for each row and LoRA rank that it has in hand.
constexpr int kShrinkRows = kLanes == 16 ? 3 : 1;
constexpr int kPairedShrinkRows = 6;

HWY_INLINE int shrunk_place(const LoraUnit& unit, int group, int row) {
  return (group * unit.rows.count + row - unit.rows.first) * kTileRanks;
}

HWY_INLINE float* shrunk_at(const LoraUnit& unit, int group, int row) {
  return unit.shrunk + shrunk_place(unit, group, row);
}

// Prefetches each piece of `next` while it reads the same piece of `task`.
template <class Element, int kRows>
void shrink_rows(const ShrinkTask& task, const ShrinkTask& next, const ShrinkInput in, int first_row) {
  Vec sums[kRows * kTileRanks];
#pragma GCC unroll 32
  for (Vec& sum : sums) sum = splat(0);
  const int pieces = ceil_div(in.cols, kLineCols);
  const int first_piece = a_piece(*task.unit->target, pieces, task.group, 0);
  const int first_ahead = a_piece(*next.unit->target, pieces, next.group, 0);
  for (int piece = 0; piece < pieces; ++piece) {
    const auto* lines = piece_at<Element>(*task.unit, first_piece + piece);
    const auto* ahead = piece_at<Element>(*next.unit, first_ahead + piece);
    for (int col = 0; col < kHalfLine; col += kLanes) {
#pragma GCC unroll 8
      for (int lora_rank = 0; lora_rank < kTileRanks; ++lora_rank) {
        if (col == 0) prefetch_run(ahead + lora_rank * kLineCols, sizeof(Element) * kLineCols);
        const VecPair weights = load_pair(lines + lora_rank * kLineCols, col);
#pragma GCC unroll 4
        for (int row = 0; row < kRows; ++row) {
          const VecPair inputs = load_pair(in.row(first_row + row) + piece * kLineCols, col);
          Vec& sum = sums[row * kTileRanks + lora_rank];
          sum = hn::MulAdd(weights.high, inputs.high, hn::MulAdd(weights.low, inputs.low, sum));
        }
      }
    }
  }
  float* shrunk = shrunk_at(*task.unit, task.group, first_row);
#pragma GCC unroll 32
  for (int i = 0; i < kRows * kTileRanks; ++i) shrunk[i] = task.unit->factor * sum_of_lanes(sums[i]);
}

// The same with paired tiles. A row has two vectors of partial sums, each with two for every LoRA rank.
template <class Factor, int kRows>
void shrink_paired_rows(const ShrinkTask& task, const ShrinkTask& next, const ShrinkInput in, int first_row) {
  if constexpr (kRows > 1) {
    if (task.rows.first + task.rows.count - first_row < kRows)
      return shrink_paired_rows<Factor, kRows - 1>(task, next, in, first_row);
  }
  constexpr int kQuads = kLineCols / kQuad;
  Vec sums[2 * kRows];
#pragma GCC unroll 16
  for (Vec& sum : sums) sum = splat(0);
  const int pieces = ceil_div(in.cols, kLineCols);
  const int first_piece = a_piece(*task.unit->target, pieces, task.group, 0);
  const int first_ahead = a_piece(*next.unit->target, pieces, next.group, 0);
  const Factor* inputs = in.pairs.first + first_row * in.pairs.stride;
  for (int piece = 0; piece < pieces; ++piece, inputs += kLineCols / 2) {
    const auto* quads = reinterpret_cast<const Factor*>(piece_at<Bfloat16>(*task.unit, first_piece + piece));
    if (first_row == task.rows.first)
      prefetch_run(piece_at<Bfloat16>(*next.unit, first_ahead + piece), sizeof(Bfloat16) * kPieceElements);
#pragma GCC unroll 8
    for (int quad = 0; quad < kQuads; ++quad) {
      const Vec weights = load(quads + quad * kLanes);
#pragma GCC unroll 8
      for (int row = 0; row < kRows; ++row) {
        Vec& sum = sums[2 * row + quad % 2];
        sum = multiply_add<Factor>(splat_two(inputs + row * in.pairs.stride + 2 * quad), weights, sum);
      }
    }
  }
  float* shrunk = shrunk_at(*task.unit, task.group, first_row);
#pragma GCC unroll 8
  for (int row = 0; row < kRows; ++row)
    store_sums_of_two<Factor>(hn::Add(sums[2 * row], sums[2 * row + 1]), task.unit->factor,
                              shrunk + row * kTileRanks);
}

void shrink_task(DType dtype, const ShrinkTask& task, const ShrinkTask& next, const ShrinkInput& in) {
  if (in.pairs.first != nullptr) {
    return if_native([&]<class Factor>(Factor) {
      for (int row = 0; row < task.rows.count; row += kPairedShrinkRows)
        shrink_paired_rows<Factor, kPairedShrinkRows>(task, next, in, task.rows.first + row);
    });
  }
  with_element_type(dtype, [&]<class Element>(Element) {
    const int end = task.rows.first + task.rows.count;
    int row = task.rows.first;
    for (; row + kShrinkRows <= end; row += kShrinkRows)
      shrink_rows<Element, kShrinkRows>(task, next, in, row);
    for (; row < end; ++row) shrink_rows<Element, 1>(task, next, in, row);
  });
}

template <class Element>
struct ExpandTerms {
  const LoraUnit& unit;
  int piece;
  int step_row;  // Of the first sum.

  template <class Block>
  HWY_INLINE void add_to(Block& block, int first_row) const {
    for (int group = 0; group < unit.target->groups; ++group) {
      const int place = shrunk_place(unit, group, step_row + first_row);
      const int index = b_piece(*unit.target, group, piece);
      if constexpr (kIsPair<Element>) {
        const auto* lines = reinterpret_cast<const Pair*>(piece_at<Bfloat16>(unit, index));
#pragma GCC unroll 4
        for (int pair = 0; pair < kTileRanks / 2; ++pair)
          block.add(unit.shrunk_pairs + place / 2 + pair, kTileRanks / 2,
                    WholeLine<Pair>{lines + pair * kLineCols});
      } else {
        const auto* lines = piece_at<Element>(unit, index);
        for (int lora_rank = 0; lora_rank < kTileRanks; ++lora_rank)
          block.add(unit.shrunk + place + lora_rank, kTileRanks,
                    WholeLine<Element>{lines + lora_rank * kLineCols});
      }
    }
  }
};

template <class Element>
void expand_units(std::span<const LoraUnit> units, int piece, RowRange rows, float* sums) {
  using Stored = std::conditional_t<kIsPair<Element>, Bfloat16, Element>;
  for (const LoraUnit& unit : units) {
    const int first = std::max(unit.rows.first, rows.first);
    const int end = std::min(unit.rows.first + unit.rows.count, rows.first + rows.count);
    if (first >= end) continue;
    // The hardware cannot follow this many short streams, so fetch for the module's next panel.
    if (piece + 1 < unit.target->b_strips * kPiecesPerTile) {
      for (int group = 0; group < unit.target->groups; ++group) {
        prefetch_run(piece_at<Stored>(unit, b_piece(*unit.target, group, piece + 1)),
                     sizeof(Stored) * kPieceElements);
      }
    }
    accumulate(end - first, sums + (first - rows.first) * kLineCols, kLineCols,
               ExpandTerms<Element>{unit, piece, first});
  }
}

void expand_panel(DType dtype, std::span<const LoraUnit> units, int piece, RowRange rows, float* sums) {
  const auto expand = [&]<class Element>(Element) { expand_units<Element>(units, piece, rows, sums); };
  units.front().shrunk_pairs != nullptr ? if_native(expand) : with_element_type(dtype, expand);
}

}  // namespace
}  // namespace lorafleet::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lorafleet::kernels::cpu {
namespace {

HWY_EXPORT(shrink_task);
HWY_EXPORT(expand_panel);

// These rows of the input stay in cache from one group of LoRA ranks to the next.
constexpr int kRowsPerShrinkTask = 24;

}  // namespace

Lora::Lora(Context& context, int copies)
    : context_(context),
      shrunk_(static_cast<size_t>(context.setup.limits.max_row_groups) * copies * kMaxModulesPerLinear *
                  model::kTileRanks +
              kLineCols) {
  if (context.paired) shrunk_pairs_ = MappedArray<Pair>(shrunk_.size() / 2);
  for (auto& units : units_) units.reserve(static_cast<size_t>(context.setup.limits.max_row_groups) * copies);
  tasks_.reserve(shrunk_.size() / model::kTileRanks);
}

size_t Lora::plan(int layer, model::Linear linear, std::span<const LoraRun> runs) {
  const auto modules = model::modules_of(context_.setup.spec, linear);
  size_t used = 0;
  for (size_t part = 0; part < modules.size(); ++part) {
    units_[part].clear();
    for (const LoraRun& run : runs) {
      for (const WeightedAdapter& weighted : run.adapters) {
        const auto& adapter = static_cast<const CpuResidentAdapter&>(*weighted.adapter);
        const model::TargetTiles* target = adapter.find(layer, modules[part], run.expert);
        if (target == nullptr) continue;
        units_[part].push_back({run.rows, target, adapter.tiles.data(),
                                weighted.strength * target->target.scale, shrunk_.data() + used,
                                context_.paired ? &shrunk_pairs_[used / 2] : nullptr});
        used += static_cast<size_t>(run.rows.count) * target->groups * model::kTileRanks;
      }
    }
  }
  invariant(used + kLineCols <= shrunk_.size(), "a step's rows and LoRA ranks fit max_row_groups");

  tasks_.clear();
  for (const auto& units : std::span(units_).first(modules.size())) {
    for (const LoraUnit& unit : units) {
      for (int row = 0; row < unit.rows.count; row += kRowsPerShrinkTask) {
        const RowRange rows{unit.rows.first + row, std::min(kRowsPerShrinkTask, unit.rows.count - row)};
        for (int group = 0; group < unit.target->groups; ++group) tasks_.push_back({&unit, group, rows});
      }
    }
  }
  return used;
}

void Lora::shrink(int layer, model::Linear linear, std::span<const LoraRun> runs, const LayerInput& in) {
  const BackendSetup& setup = context_.setup;
  const size_t used = plan(layer, linear, runs);
  const model::Module module = modules_of(setup.spec, linear).front();
  const model::TpRank tp_rank = lora_sharding(setup.spec, module, setup.tp_rank);
  const Range window = lora_window(setup.spec.hidden, tp_rank);
  Range cols = {0, in.floats().cols};
  outputs_.reset();
  if (tp_rank.fully_sharded && is_row_parallel(module)) {
    outputs_ = window;
  } else if (tp_rank.fully_sharded) {
    cols = window;
  }
  ShrinkInput input = {in.floats().row(0) + cols.begin, in.floats().stride, static_cast<int>(cols.size)};
  if (context_.paired) input.pairs = in.pairs({}, static_cast<int>(cols.begin));
  const int count = static_cast<int>(tasks_.size());
  context_.threads.run(count, [&](int task, int /*thread*/) {
    const ShrinkTask& next = tasks_[std::min(task + 1, count - 1)];
    HWY_DYNAMIC_DISPATCH(shrink_task)(context_.setup.pages.dtype, tasks_[task], next, input);
  });
  if (tp_rank.sums_shrinks() && used > 0)
    setup.collectives->all_reduce(shrunk_.data(), used, DType::kFloat32, nullptr);
  if (context_.paired) round_lines_to_pairs(shrunk_.data(), used, shrunk_pairs_.data());
}

void Lora::expand(const Panel& panel, RowRange rows, float* sums) const {
  const auto& all = units_[panel.part];
  const auto ends_before = [&](const LoraUnit& unit) {
    return unit.rows.first + unit.rows.count <= rows.first;
  };
  const auto starts_before_end = [&](const LoraUnit& unit) {
    return unit.rows.first < rows.first + rows.count;
  };
  const std::span<const LoraUnit> units(std::ranges::partition_point(all, ends_before),
                                        std::ranges::partition_point(all, starts_before_end));
  const int col = panel.part_col - (outputs_ ? static_cast<int>(outputs_->begin) : 0);
  if (units.empty() || (outputs_ && (col < 0 || col >= outputs_->size))) return;
  HWY_DYNAMIC_DISPATCH(expand_panel)(context_.setup.pages.dtype, units, col / kLineCols, rows, sums);
}

}  // namespace lorafleet::kernels::cpu
#endif
