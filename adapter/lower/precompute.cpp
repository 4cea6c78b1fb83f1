// DoRA's gains and the biases' shifts.
#include "adapter/lower/precompute.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "adapter/lower/adapted_matrix.h"

namespace lorafleet::model {
namespace {

struct PrecomputedStorage {
  std::shared_ptr<const void> read;
  std::deque<std::vector<float>> values;
};

void add_to(std::vector<float>& sums, float factor, const TensorView& vector) {
  const std::vector<float> values = floats_of(vector);
  for (size_t i = 0; i < std::min(sums.size(), values.size()); ++i) sums[i] += factor * values[i];
}

// Weights that are all zero stay so.
float gain_of(float magnitude, float norm) { return norm == 0 ? 0 : magnitude / norm; }

class Settler {
 public:
  Settler(const ModelSpec& spec, const Adapter& adapter, const PristineWeights& base)
      : spec_(spec), base_(base), adapter_(adapter), storage_(std::make_shared<PrecomputedStorage>()) {
    storage_->read = std::exchange(adapter_.storage, storage_);
  }

  SettledAdapter run() {
    for (ModuleChange& change : adapter_.modules) {
      const int target = target_of(adapter_, change);
      const float scale = target < 0 ? 0 : adapter_.targets[target].scale;
      if (change.magnitude) settle_gain(change, target < 0 ? nullptr : &adapter_.matrices[target], scale);
      if (change.bias || change.lora_bias) settle_shift(change, scale);
    }
    settle_gain(Embedding::kTokens, adapter_.tokens);
    settle_gain(Embedding::kPositions, adapter_.positions);
    return {std::move(adapter_)};
  }

 private:
  // A LoRA that stays apart from its weight takes the gain into its B.
  void settle_gain(ModuleChange& change, LoraMatrices* lora, float scale) {
    const std::vector<float> magnitudes = floats_of(*change.magnitude);
    std::vector<float> gains(magnitudes.size(), 1.0F);
    if (change.weight || base_.weight) {
      const TensorView weight = change.weight ? *change.weight : base_.weight(change.layer, change.module);
      AdaptedMatrix(weight, change.rows, lora, scale).for_each_row([&](int64_t row, std::span<float> values) {
        gains[row] = gain_of(magnitudes[row], norm_of(values));
      });
    }
    if (lora != nullptr && !change.weight) lora->b = scaled_rows(lora->b, gains);
    change.magnitude = keep(std::move(gains), 1);
  }

  // The back end adds the base's bias whatever the adapter.
  void settle_shift(ModuleChange& change, float scale) {
    const bool own_vocab = change.module == Module::kHead && adapter_.vocab > 0;
    std::vector<float> shift(own_vocab ? adapter_.vocab : shape_of(spec_, change.module).out);
    if (change.bias) add_to(shift, 1, *change.bias);
    if (change.bias && base_.bias && spec_.has_bias[static_cast<size_t>(change.module)])
      add_to(shift, -1, base_.bias(change.layer, change.module));
    if (change.lora_bias) add_to(shift, scale, *change.lora_bias);
    change.bias = keep(std::move(shift), 1);
    change.lora_bias.reset();
  }

  void settle_gain(Embedding embedding, EmbeddingChange& change) {
    if (!change.magnitude) return;
    std::vector<float> gains(spec_.hidden, 1.0F);
    if (change.table || base_.embedding) {
      const std::optional<LoraMatrices> lora =
          change.lora ? std::optional(as_on_table(*change.lora)) : std::nullopt;
      const AdaptedMatrix adapted(change.table ? *change.table : base_.embedding(embedding), change.rows,
                                  lora ? &*lora : nullptr, change.scale);
      std::ranges::transform(floats_of(*change.magnitude), adapted.column_norms(), gains.begin(), gain_of);
    }
    change.magnitude = keep(std::move(gains), 1);
  }

  TensorView scaled_rows(const TensorView& matrix, std::span<const float> gains) {
    std::vector<float> values(matrix.rows * matrix.cols);
    for (int64_t row = 0; row < matrix.rows; ++row) {
      const std::span<float> scaled(&values[row * matrix.cols], matrix.cols);
      matrix.read_row(row, scaled.data(), DType::kFloat32);
      for (float& value : scaled) value *= gains[row];
    }
    return keep(std::move(values), matrix.rows);
  }

  TensorView keep(std::vector<float> values, int64_t rows) {
    const std::vector<float>& kept = storage_->values.emplace_back(std::move(values));
    const int64_t cols = std::ssize(kept) / rows;
    return {reinterpret_cast<const std::byte*>(kept.data()), DType::kFloat32, rows, cols, cols};
  }

  const ModelSpec& spec_;
  const PristineWeights& base_;
  Adapter adapter_;
  std::shared_ptr<PrecomputedStorage> storage_;
};

}  // namespace

SettledAdapter settle(const ModelSpec& spec, const Adapter& adapter, const PristineWeights& base) {
  return Settler(spec, adapter, base).run();
}

int target_of(const Adapter& adapter, const ModuleChange& change) {
  const auto found = std::ranges::find_if(adapter.targets, [&](const LoraTarget& target) {
    return target.layer == change.layer && target.module == change.module;
  });
  return found == adapter.targets.end() ? -1 : static_cast<int>(found - adapter.targets.begin());
}

LoraMatrices as_on_table(const LoraMatrices& lora) {
  return {.a = lora.b.transposed(), .b = lora.a.transposed()};
}

std::vector<float> floats_of(const TensorView& vector) {
  std::vector<float> values(vector.cols);
  vector.read_row(0, values.data(), DType::kFloat32);
  return values;
}

}  // namespace lorafleet::model
