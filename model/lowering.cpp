// Works out gains and shifts, and fills the arrays.
#include "model/lowering.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>

#include "config/error.h"
#include "model/adapted_matrix.h"
#include "model/array_plan.h"

namespace lorafleet::model {
namespace {

// Of anything with a layer and a module; -1 if there is none.
template <class Item>
int index_in(const std::vector<Item>& items, int layer, Module module) {
  const auto found = std::ranges::find_if(
      items, [&](const Item& item) { return item.layer == layer && item.module == module; });
  return found == items.end() ? -1 : static_cast<int>(found - items.begin());
}

// A LoRA on a replaced weight is added to it instead, and so needs neither tiles nor the base's shape.
bool stays_apart(const Adapter& adapter, const LoraTarget& target) {
  const int index = index_in(adapter.modules, target.layer, target.module);
  return index < 0 || !adapter.modules[index].weight;
}

AdapterLayout layout_with(const ModelSpec& spec, const Adapter& adapter, const ArrayPlan& plan,
                          TpRank tp_rank) {
  std::vector<LoraTarget> targets;
  std::ranges::copy_if(adapter.targets, std::back_inserter(targets),
                       [&](const LoraTarget& target) { return stays_apart(adapter, target); });
  AdapterLayout layout = adapter_layout(spec, targets, tp_rank);
  // Half the range leaves room for rounding up to whole pages.
  constexpr int kMaxTiles = std::numeric_limits<int>::max() / 2;
  if (layout.tiles + plan.tiles > kMaxTiles)
    throw InputError(fmt::format("the adapter needs more than {} tiles", kMaxTiles));
  layout.tiles += static_cast<int>(plan.tiles);
  if (plan.tiles > 0) layout.max_groups = std::max(layout.max_groups, 1);
  return layout;
}

std::vector<float> floats_of(const TensorView& vector) {
  std::vector<float> values(vector.cols);
  vector.read_row(0, values.data(), DType::kFloat32);
  return values;
}

void add_to(std::vector<float>& sums, float factor, const TensorView& vector) {
  const std::vector<float> values = floats_of(vector);
  for (size_t i = 0; i < std::min(sums.size(), values.size()); ++i) sums[i] += factor * values[i];
}

// Weights that are all zero stay so.
float gain_of(float magnitude, float norm) { return norm == 0 ? 0 : magnitude / norm; }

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
  Lowerer(const ModelSpec& spec, const Adapter& adapter, const BaseWeights& base, DType dtype)
      : spec_(spec),
        adapter_(adapter),
        base_(base),
        dtype_(dtype),
        plan_(plan_arrays(spec, adapter)),
        matrices_(adapter.matrices) {}

  LoweredAdapter run() {
    lowered_.layout = layout_with(spec_, adapter_, plan_, {});
    lowered_.arrays = {std::vector<std::byte>(plan_.tiles * kTileElements * size_of(dtype_)), plan_.reach,
                       plan_.vocab};
    std::ranges::copy(std::as_bytes(std::span(plan_.directory)), lowered_.arrays.bytes.begin());
    for (const ModuleChange& change : adapter_.modules) add(change);
    for (const NormChange& change : adapter_.norms) add(change);
    add(Embedding::kTokens, adapter_.tokens);
    add(Embedding::kPositions, adapter_.positions);
    for (size_t i = 0; i < matrices_.size(); ++i) {
      if (stays_apart(adapter_, adapter_.targets[i])) lowered_.matrices.push_back(matrices_[i]);
    }
    return std::move(lowered_);
  }

 private:
  void add(const ModuleChange& change) {
    const SiteEntry& entry = plan_.directory[site_of(change.layer, change.module)];
    const int target = index_in(adapter_.targets, change.layer, change.module);
    LoraMatrices* lora = target < 0 ? nullptr : &matrices_[target];
    const float scale = target < 0 ? 0 : adapter_.targets[target].scale;
    std::vector<float> magnitudes = change.magnitude ? floats_of(*change.magnitude) : std::vector<float>();

    if (change.weight) {
      AdaptedMatrix(*change.weight, change.rows, lora, scale)
          .for_each_row([&](int64_t row, std::span<float> values) {
            if (change.magnitude) {
              const float gain = gain_of(magnitudes[row], norm_of(values));
              for (float& value : values) value *= gain;
            }
            write_row(entry.rows, row, values);
          });
    } else {
      write_rows(entry, change.rows);
    }
    if (entry.gain != 0) {
      std::vector<float> gains(entry.size, 1.0F);
      if (base_.weight) {
        AdaptedMatrix(base_.weight(change.layer, change.module), change.rows, lora, scale)
            .for_each_row([&](int64_t row, std::span<float> values) {
              gains[row] = gain_of(magnitudes[row], norm_of(values));
            });
      }
      write_vector(entry.gain, gains);
      if (lora != nullptr) lora->b = scaled_rows(lora->b, gains);
    }
    if (entry.shift != 0) write_vector(entry.shift, shift_of(change, scale, entry.size));
  }

  // The back end adds the base's bias whatever the adapter.
  std::vector<float> shift_of(const ModuleChange& change, float scale, int size) const {
    std::vector<float> shift(size);
    if (change.bias) add_to(shift, 1, *change.bias);
    if (change.bias && base_.bias && spec_.has_bias[static_cast<size_t>(change.module)])
      add_to(shift, -1, base_.bias(change.layer, change.module));
    if (change.lora_bias) add_to(shift, scale, *change.lora_bias);
    return shift;
  }

  void add(const NormChange& change) {
    const SiteEntry& entry = plan_.directory[site_of(change.layer, change.site)];
    if (change.weight) write_vector(entry.gain, floats_of(*change.weight));
    if (change.bias) write_vector(entry.shift, floats_of(*change.bias));
  }

  void add(Embedding embedding, const EmbeddingChange& change) {
    if (change.empty()) return;
    const SiteEntry& entry = plan_.directory[site_of(embedding)];
    if (!change.table) {
      write_rows(entry, change.rows);
    } else if (entry.rows != plan_.directory[site_of(0, Module::kHead)].rows) {
      write_table(entry.rows, *change.table, change.rows);
    }
    std::optional<LoraMatrices> lora;  // As on a matrix [entries, hidden].
    if (change.lora) {
      lora = {.a = change.lora->b.transposed(), .b = change.lora->a.transposed()};
      write_table(entry.a, lora->b, {});
      write_table(entry.b, lora->a, {});
    }
    if (!change.magnitude) return;
    std::vector<float> gains(entry.size, 1.0F);
    if (change.table || base_.embedding) {
      const AdaptedMatrix adapted(change.table ? *change.table : base_.embedding(embedding), change.rows,
                                  lora ? &*lora : nullptr, change.scale);
      std::ranges::transform(floats_of(*change.magnitude), adapted.column_norms(), gains.begin(), gain_of);
    }
    write_vector(entry.gain, gains);
  }

  TensorView scaled_rows(const TensorView& matrix, std::span<const float> gains) {
    float* values = lowered_.storage.emplace_back(std::make_unique<float[]>(matrix.rows * matrix.cols)).get();
    for (int64_t row = 0; row < matrix.rows; ++row) {
      const std::span<float> scaled(values + row * matrix.cols, matrix.cols);
      matrix.read_row(row, scaled.data(), DType::kFloat32);
      for (float& value : scaled) value *= gains[row];
    }
    return {reinterpret_cast<const std::byte*>(values), DType::kFloat32, matrix.rows, matrix.cols,
            matrix.cols};
  }

  std::byte* at(int64_t element) { return &lowered_.arrays.bytes[element * size_of(dtype_)]; }

  void write_vector(ArrayStart start, std::span<const float> values) {
    check_fits(values, DType::kFloat32);
    std::memcpy(at(start), values.data(), values.size_bytes());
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
  const Adapter& adapter_;
  const BaseWeights& base_;
  DType dtype_;
  ArrayPlan plan_;
  std::vector<LoraMatrices> matrices_;  // One for each of the adapter's targets.
  LoweredAdapter lowered_;
};

}  // namespace

AdapterLayout layout_of(const ModelSpec& spec, const Adapter& adapter, TpRank tp_rank) {
  return layout_with(spec, adapter, plan_arrays(spec, adapter), tp_rank);
}

LoweredAdapter lower(const ModelSpec& spec, const Adapter& adapter, const BaseWeights& base, DType dtype) {
  return Lowerer(spec, adapter, base, dtype).run();
}

}  // namespace lorafleet::model
