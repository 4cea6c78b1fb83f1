// Slices, reorders and precomputes each kind of tensor.
#include "worker/model/layer_tensors.h"

#include <cmath>
#include <functional>
#include <numeric>

namespace lorafleet::worker {
namespace {

using model::LayerTensor;

std::vector<float> stored_values(const model::ModelSpec& spec, const model::Checkpoint* checkpoint, int layer,
                                 LayerTensor tensor) {
  if (checkpoint != nullptr) return checkpoint->tensor(layer, tensor).floats();
  const std::vector<int64_t> shape = shape_of(spec, tensor);
  const bool multiplies = tensor == LayerTensor::kConvolution || tensor == LayerTensor::kExpertScales ||
                          tensor == LayerTensor::kLayerScale || tensor == LayerTensor::kRouterScale;
  std::vector<float> values(std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies()),
                            multiplies ? 1 : 0);
  return values;
}

std::vector<float> share_of(const std::vector<float>& values, model::TpRank tp_rank) {
  const int64_t size = std::ssize(values) / tp_rank.count;
  return {values.begin() + size * tp_rank.index, values.begin() + size * (tp_rank.index + 1)};
}

// From [all queries, all keys, all values][taps] to [key head][tap][its query, key and values].
std::vector<float> by_key_head(const model::DeltaNet& delta, const std::vector<float>& stored) {
  std::vector<float> values;
  for (int key_head = 0; key_head < delta.key_heads; ++key_head) {
    for (int tap = 0; tap < delta.taps; ++tap) {
      int first = 0;
      for (const int size : {delta.key_dim, delta.key_dim, delta.group() * delta.value_dim}) {
        for (int i = 0; i < size; ++i)
          values.push_back(stored[(first + key_head * size + i) * delta.taps + tap]);
        first += delta.key_heads * size;
      }
    }
  }
  return values;
}

// From [expert][feature][gate, up] to [expert][gate, up][the rank's feature].
std::vector<float> gates_before_ups(const model::ModelSpec& spec, const std::vector<float>& stored,
                                    model::TpRank tp_rank) {
  const Range own = slice_of(spec, model::Module::kExpertGate, tp_rank).out;
  std::vector<float> values;
  const Range held = experts_of(spec, tp_rank);
  for (int64_t part = 2 * held.begin; part < 2 * (held.begin + held.size); ++part) {
    for (int64_t i = own.begin; i < own.begin + own.size; ++i)
      values.push_back(stored[(part / 2 * spec.experts.intermediate + i) * 2 + part % 2]);
  }
  return values;
}

}  // namespace

std::vector<float> rank_values_of(const model::ModelSpec& spec, const model::Checkpoint* checkpoint,
                                  int layer, LayerTensor tensor, model::TpRank tp_rank) {
  std::vector<float> values = stored_values(spec, checkpoint, layer, tensor);
  switch (tensor) {
    case LayerTensor::kConvolution:
      return share_of(by_key_head(spec.delta, values), tp_rank);
    case LayerTensor::kDecayRates:
      for (float& value : values) value = std::exp(value);
      return share_of(values, tp_rank);
    case LayerTensor::kDecayBias:
    case LayerTensor::kSinks:
      return share_of(values, tp_rank);
    case LayerTensor::kGateUpBiases:
      return gates_before_ups(spec, values, tp_rank);
    case LayerTensor::kDownBiases:
      if (const Range held = experts_of(spec, tp_rank); tp_rank.whole_experts)
        return {values.begin() + held.begin * spec.hidden,
                values.begin() + (held.begin + held.size) * spec.hidden};
      if (!tp_rank.leads()) values.clear();
      break;
    case LayerTensor::kRouterScale:
      for (float& value : values) value /= std::sqrt(static_cast<float>(spec.hidden));
      break;
    case LayerTensor::kChoiceBias:
    case LayerTensor::kExpertScales:
    case LayerTensor::kLayerScale:
      break;
  }
  return values;
}

}  // namespace lorafleet::worker
