// Lays out a rank's slice of an adapter, and fills its extras.
#include "adapter/lower/lower.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

#include "adapter/lower/adapted_matrix.h"
#include "adapter/lower/extras_plan.h"
#include "adapter/lower/slice.h"
#include "base/error.h"
#include "model/vision/spec.h"

namespace lorafleet::model {
namespace {

// A LoRA on a replaced weight is added to it instead, and so needs neither tiles nor the base's shape.
template <class Item>
std::vector<Item> of_loras_apart(const ModelSpec& spec, const Adapter& adapter,
                                 const std::vector<Item>& items) {
  const std::vector<bool> folded = folded_targets(spec, adapter);
  std::vector<Item> apart;
  for (size_t i = 0; i < items.size(); ++i) {
    if (!folded[i]) apart.push_back(items[i]);
  }
  return apart;
}

AdapterLayout layout_with(const ModelSpec& spec, const Adapter& adapter, const ExtrasPlan& plan,
                          TpRank tp_rank) {
  const std::vector<LoraTarget> targets = of_loras_apart(spec, adapter, adapter.targets);
  AdapterLayout layout = adapter_layout(spec, targets, tp_rank);
  // Half the range leaves room for rounding up to whole pages.
  constexpr int kMaxTiles = std::numeric_limits<int>::max() / 2;
  if (layout.tiles + plan.tiles > kMaxTiles)
    throw InputError(fmt::format("the adapter needs more than {} tiles", kMaxTiles));
  layout.tiles += static_cast<int>(plan.tiles);
  if (plan.tiles > 0) layout.max_groups = std::max(layout.max_groups, 1);
  return layout;
}

AdapterLayout layout_with(const ModelSpec& spec, const Adapter& whole, Reach reach, TpRank tp_rank) {
  if (reach == Reach::kNone) return layout_with(spec, whole, ExtrasPlan{}, tp_rank);
  return layout_with(spec, whole, plan_extras(spec, slice_adapter(spec, whole, tp_rank), tp_rank, reach),
                     tp_rank);
}

void check_fits(std::span<const float> values, DType dtype) {
  // The least sizes that round to infinity.
  const float limit = dtype == DType::kFloat16    ? 65520.0F
                      : dtype == DType::kBfloat16 ? 0x1.ffp127F
                                                  : std::numeric_limits<float>::infinity();
  size_t fitting = 0;
  for (const float value : values) fitting += std::abs(value) < limit ? 1 : 0;
  if (fitting < values.size())
    throw InputError(fmt::format("a weight of the adapter is too large for {}", name_of(dtype)));
}

class Lowerer {
 public:
  Lowerer(const ModelSpec& spec, const Adapter& whole, DType dtype, TpRank tp_rank)
      : spec_(spec),
        tp_rank_(tp_rank),
        adapter_(slice_adapter(spec, whole, tp_rank)),
        dtype_(dtype),
        plan_(plan_extras(spec, adapter_, tp_rank, plan_extras(spec, whole).reach)) {}

  LoweredAdapter run() {
    lowered_.layout = layout_with(spec_, adapter_, plan_, tp_rank_);
    lowered_.extras = {std::vector<std::byte>(plan_.tiles * kTileElements * size_of(dtype_)), plan_.reach,
                       plan_.vocab};
    std::ranges::copy(std::as_bytes(std::span(plan_.directory)), lowered_.extras.bytes.begin());
    for (const ModuleChange& change : adapter_.modules) add(change);
    for (const NormChange& change : adapter_.norms) add(change);
    add(Embedding::kTokens, adapter_.tokens);
    add(Embedding::kPositions, adapter_.positions);
    lowered_.matrices = of_loras_apart(spec_, adapter_, adapter_.matrices);
    lowered_.storage = adapter_.storage;
    return std::move(lowered_);
  }

 private:
  void add(const ModuleChange& change) {
    const SiteEntry& entry = plan_.directory[site_of(change.layer, change.module)];
    if (change.weight) {
      write_weight(entry, change);
    } else {
      write_rows(entry, change.rows);
    }
    if (entry.gain != 0) write_vector(entry.gain, floats_of(*change.magnitude));
    if (entry.shift != 0) write_vector(entry.shift, floats_of(*change.bias));
  }

  void write_weight(const SiteEntry& entry, const ModuleChange& change) {
    const int target = target_of(adapter_, change);
    const std::vector<float> gains = change.magnitude ? floats_of(*change.magnitude) : std::vector<float>();
    AdaptedMatrix(*change.weight, change.rows, target < 0 ? nullptr : &adapter_.matrices[target],
                  target < 0 ? 0 : adapter_.targets[target].scale)
        .for_each_row([&](int64_t row, std::span<float> values) {
          if (!gains.empty()) {
            for (float& value : values) value *= gains[row];
          }
          write_row(entry.rows, row, values);
        });
  }

  void add(const NormChange& change) {
    const SiteEntry& entry = plan_.directory[site_of(change.layer, change.site)];
    if (change.bias) write_vector(entry.shift, floats_of(*change.bias));
    if (!change.weight) return;
    std::vector<float> weights = floats_of(*change.weight);
    for (float& weight : weights) weight += norm_spec(spec_, change.site).offset;
    write_vector(entry.gain, weights);
  }

  void add(Embedding embedding, const EmbeddingChange& change) {
    if (change.empty()) return;
    const SiteEntry& entry = plan_.directory[site_of(embedding)];
    if (!change.table) {
      write_rows(entry, change.rows);
    } else if (entry.rows != plan_.directory[site_of(0, Module::kHead)].rows) {
      write_table(entry.rows, *change.table, change.rows);
    }
    if (change.lora) {
      const LoraMatrices lora = as_on_table(*change.lora);
      write_table(entry.a, lora.b, {});
      write_table(entry.b, lora.a, {});
    }
    if (change.magnitude) write_vector(entry.gain, floats_of(*change.magnitude));
  }

  std::byte* at(int64_t element) { return lowered_.extras.bytes.data() + element * size_of(dtype_); }

  void write_vector(ArrayStart start, std::span<const float> values) {
    check_fits(values, DType::kFloat32);
    std::ranges::copy(std::as_bytes(values), at(start));
  }

  void write_row(ArrayStart start, int64_t row, std::span<const float> values) {
    check_fits(values, dtype_);
    convert(values.data(), DType::kFloat32, at(start + row * whole_chunks(std::ssize(values))), dtype_,
            values.size());
  }

  void write_table(ArrayStart start, const TensorView& table, const TokenRows& rows) {
    AdaptedMatrix(table, rows, nullptr, 0).for_each_row([&](int64_t row, std::span<float> values) {
      write_row(start, row, values);
    });
  }

  void write_rows(const SiteEntry& entry, const TokenRows& rows) {
    std::vector<int> order(rows.tokens.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](int index) { return rows.tokens[index]; });
    for (int row = 0; row < std::ssize(order); ++row) {
      std::memcpy(at(entry.ids) + row * sizeof(int), &rows.tokens[order[row]], sizeof(int));
      write_row(entry.rows, row, floats_of(rows.rows.slice({order[row], 1}, {0, rows.rows.cols})));
    }
  }

  const ModelSpec& spec_;
  TpRank tp_rank_;
  Adapter adapter_;  // Settled, and sliced.
  DType dtype_;
  ExtrasPlan plan_;
  LoweredAdapter lowered_;
};

}  // namespace

AdapterLayout layout_of(const ModelSpec& spec, const Adapter& adapter, TpRank tp_rank) {
  return layout_with(spec, adapter, plan_extras(spec, adapter).reach, tp_rank);
}

int tiles_of(const ModelSpec& spec, const Adapter& adapter, Split split) {
  const Reach reach = plan_extras(spec, adapter).reach;
  int most = 0;
  for (int index = 0; index < split.ranks; ++index)
    most = std::max(most, layout_with(spec, adapter, reach, split.rank(index)).tiles);
  if (adapter.tower) most += layout_of(spec.vision->tower, *adapter.tower).tiles;
  if (adapter.classifier)
    most += static_cast<int>(adapter.classifier->rows * spec.hidden / kTileElements) + 1;
  return most;
}

std::vector<SplitTiles> split_tiles_of(const ModelSpec& spec, const Adapter& adapter) {
  std::vector<SplitTiles> listed;
  for (int ranks = 2; ranks <= kMaxTpRanks; ++ranks) {
    if (!divides(spec, ranks)) continue;
    for (const Split split :
         {Split{ranks, false}, Split{ranks, true}, Split{ranks, false, true}, Split{ranks, true, true}}) {
      if (!split.whole_experts || spec.experts.count >= ranks)
        listed.push_back({split, tiles_of(spec, adapter, split)});
    }
  }
  return listed;
}

LoweredAdapter lower(const ModelSpec& spec, const SettledAdapter& settled, DType dtype, TpRank tp_rank) {
  return Lowerer(spec, settled.adapter, dtype, tp_rank).run();
}

}  // namespace lorafleet::model
