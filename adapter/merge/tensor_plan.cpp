// What no adapter can change is copied from the base.
#include "adapter/merge/tensor_plan.h"

#include <fmt/format.h>

#include <functional>
#include <numeric>

#include "model/family.h"

namespace lorafleet::model {
namespace {

HeldTensor zeros(int64_t size) {
  const auto values = std::make_shared<std::vector<float>>(size);
  return {{reinterpret_cast<const std::byte*>(values->data()), DType::kFloat32, 1, size, size}, values};
}

void plan_linear(std::vector<PlannedTensor>& plan, const StoredLinear& linear, const ModelSpec& merged,
                 const MergedWeights& weights) {
  const bool transposed = family_named(merged.family).names.transposed && !linear.is_head();
  const auto weight_parts = [&weights, linear, transposed] {
    std::vector<HeldTensor> parts;
    for (const StoredLinear::Part& part : linear.parts) {
      HeldTensor& held = parts.emplace_back(weights.weight(linear.layer, part.module, linear.expert));
      if (transposed) held.view = held.view.transposed();
    }
    return parts;
  };
  plan.push_back({linear.path + ".weight",
                  transposed ? Shape{linear.in, linear.out} : Shape{linear.out, linear.in}, weight_parts,
                  !transposed});
  if (!merged.has_bias[static_cast<size_t>(linear.parts.front().module)]) return;
  const auto bias_parts = [&weights, linear] {
    std::vector<HeldTensor> parts;
    parts.reserve(linear.parts.size());
    for (const auto& [module, out] : linear.parts)
      parts.push_back(weights.bias(linear.layer, module).value_or(zeros(out.size)));
    return parts;
  };
  plan.push_back({linear.path + ".bias", {linear.out}, bias_parts});
}

// From [module][out, in] to [in, out × module].
HeldTensor interleaved(std::span<const HeldTensor> modules) {
  const int64_t in = modules.front().view.cols;
  const int64_t out = modules.front().view.rows * std::ssize(modules);
  const auto values = std::make_shared<std::vector<float>>(in * out);
  std::vector<float> row(in);
  for (int64_t output = 0; output < out; ++output) {
    modules[output % modules.size()].view.read_row(output / std::ssize(modules), row.data(), DType::kFloat32);
    for (int64_t input = 0; input < in; ++input) (*values)[input * out + output] = row[input];
  }
  return {{reinterpret_cast<const std::byte*>(values->data()), DType::kFloat32, in, out, out}, values};
}

PlannedTensor plan_fused_experts(const ModelSpec& merged, const MergedWeights& weights, int layer,
                                 Linear linear) {
  const WeightNames& names = family_named(merged.family).names;
  const bool interleaves = names.expert_storage == ExpertStorage::kInterleaved;
  const std::span<const Module> modules = modules_of(merged, linear);
  const int count = merged.experts.count;
  const auto parts = [=, &weights] {
    std::vector<HeldTensor> all;
    for (int expert = 0; expert < count; ++expert) {
      std::vector<HeldTensor> own;
      for (const Module module : modules) own.push_back(weights.weight(layer, module, expert));
      if (interleaves) own = {interleaved(own)};
      all.insert(all.end(), own.begin(), own.end());
    }
    return all;
  };
  const int64_t in = shape_of(merged, modules.front()).in;
  const int64_t out = shape_of(merged, modules.front()).out * std::ssize(modules);
  return {fmt::format("{}.{}", layer_path(names, layer, names.experts),
                      linear == Linear::kExpertDown ? kFusedDownName : kFusedGateUpName),
          interleaves ? Shape{count, in, out} : Shape{count, out, in}, parts, true};
}

PlannedTensor plan_copy(std::string name, Shape shape, const TensorView& view, std::optional<DType> dtype) {
  return {std::move(name), std::move(shape), [view] { return std::vector{HeldTensor{view}}; }, true, dtype};
}

void plan_layer(std::vector<PlannedTensor>& plan, const ModelSpec& merged, const Checkpoint& base,
                const MergedWeights& weights, int layer) {
  for (const LayerTensor tensor : tensors_of(merged, layer)) {
    // Rounded, one would choose other experts, and the others fade a long context differently.
    const bool is_delicate = tensor == LayerTensor::kChoiceBias || tensor == LayerTensor::kDecayRates ||
                             tensor == LayerTensor::kDecayBias;
    plan.push_back(plan_copy(tensor_path(merged, layer, tensor), shape_of(merged, tensor),
                             base.tensor(layer, tensor),
                             is_delicate ? std::optional(DType::kFloat32) : std::nullopt));
  }
  if (!merged.layers[layer].has_experts() ||
      family_named(merged.family).names.expert_storage == ExpertStorage::kApart)
    return;
  for (const Linear linear : {Linear::kExpertGateUp, Linear::kExpertDown})
    plan.push_back(plan_fused_experts(merged, weights, layer, linear));
}

// A new bias lies beside its weight.
std::string name_in(const Checkpoint& base, const std::string& name) {
  if (!name.ends_with(".bias")) return base.stored_name(name);
  const std::string weight = base.stored_name(name.substr(0, name.rfind('.')) + ".weight");
  return weight.substr(0, weight.rfind('.')) + ".bias";
}

}  // namespace

std::vector<PlannedTensor> plan_tensors(const ModelSpec& merged, const Checkpoint& base,
                                        const MergedWeights& weights) {
  const WeightNames& names = family_named(merged.family).names;
  std::vector<PlannedTensor> plan;
  plan.push_back({body_path(names, names.token_embedding) + ".weight",
                  {merged.vocab, merged.hidden},
                  [&weights] { return std::vector{weights.token_embedding()}; }});
  if (!names.position_embedding.empty()) {
    plan.push_back({body_path(names, names.position_embedding) + ".weight",
                    {merged.max_positions, merged.hidden},
                    [&weights] { return std::vector{weights.position_embedding()}; }});
  }
  for (const StoredNorm& norm : stored_norms(merged)) {
    plan.push_back({norm.path + ".weight", {norm.size}, [&weights, norm] {
                      return std::vector{weights.norm_weight(norm.layer, norm.site)};
                    }});
    if (merged.norm != NormKind::kLayer) continue;
    plan.push_back({norm.path + ".bias", {norm.size}, [&weights, norm] {
                      return std::vector{weights.norm_bias(norm.layer, norm.site)};
                    }});
  }
  if (merged.layer_input > 0) {
    const TensorView table =
        base.layer_input_table().slice({0, merged.vocab}, {0, base.layer_input_table().cols});
    plan.push_back(plan_copy(body_path(names, kLayerInputTableName) + ".weight", {table.rows, table.cols},
                             table, std::nullopt));
  }
  for (int layer = 0; layer < merged.layer_count(); ++layer) plan_layer(plan, merged, base, weights, layer);
  for (const StoredLinear& linear :
       stored_linears(merged, names.expert_storage == ExpertStorage::kApart ? INT32_MAX : 0)) {
    if (!linear.is_head() || !merged.tied_head) plan_linear(plan, linear, merged, weights);
  }
  for (PlannedTensor& tensor : plan) tensor.name = name_in(base, tensor.name);
  for (const StoredTensor& tensor : base.tower_tensors()) {
    StoredTensor flat = tensor;
    flat.shape = {std::reduce(tensor.shape.begin(), tensor.shape.end(), int64_t{1}, std::multiplies())};
    const TensorView view = flat.view(flat.shape);
    plan.push_back(plan_copy(tensor.name, tensor.shape, view, view.dtype));
  }
  return plan;
}

}  // namespace lorafleet::model
