// Lists a family's modules, and files each tensor under one.
#include "adapter/peft/inventory.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <map>

#include "adapter/peft/tensor_name.h"
#include "base/json.h"

namespace lorafleet::model {
namespace {

std::vector<SavedModule> saved_modules_of(const ModelSpec& spec, int experts, bool apart) {
  const WeightNames& names = family_named(spec.family).names;
  std::vector<SavedModule> modules;
  for (const StoredLinear& linear : stored_linears(spec, experts, apart)) {
    modules.push_back({.kind = linear.is_head() ? ModuleKind::kHead : ModuleKind::kProjection,
                       .paths = {linear.path},
                       .layer = linear.layer,
                       .rows = linear.out,
                       .cols = linear.in,
                       .transposed = names.transposed && !linear.is_head(),
                       .has_bias = spec.has_bias[static_cast<size_t>(linear.parts.front().module)],
                       .parts = linear.parts,
                       .expert = linear.expert});
  }
  std::ranges::stable_sort(modules, {}, &SavedModule::layer);  // The head ends layer 0.

  const auto add_embedding = [&](ModuleKind kind, std::string_view name, int entries) {
    modules.push_back(
        {.kind = kind, .paths = {body_path(names, name)}, .rows = entries, .cols = spec.hidden});
  };
  add_embedding(ModuleKind::kTokens, names.token_embedding, spec.vocab);
  if (!names.position_embedding.empty())
    add_embedding(ModuleKind::kPositions, names.position_embedding, spec.max_positions);
  for (const StoredNorm& norm : stored_norms(spec)) {
    modules.push_back({.kind = ModuleKind::kNorm,
                       .paths = {norm.path},
                       .layer = norm.layer,
                       .rows = 1,
                       .cols = norm.size,
                       .has_bias = spec.norm == NormKind::kLayer,
                       .site = norm.site});
  }
  return modules;
}

const StoredTensor** place_in(SavedParameter& parameter, Holder holder) {
  if (holder == Holder::kModule) return &parameter.plain;
  return holder == Holder::kWrapped ? &parameter.wrapped : &parameter.copy;
}

// Null if a module of that kind has no such part.
const StoredTensor** place_in(SavedModule& module, const TensorName& name) {
  const bool is_linear = !module.parts.empty() && name.holder == Holder::kModule;
  const bool is_embedding = module.is_embedding() && name.holder == Holder::kModule;
  switch (name.role) {
    case TensorRole::kLoraA:
      return is_linear ? &module.a : nullptr;
    case TensorRole::kLoraB:
      return is_linear ? &module.b : nullptr;
    case TensorRole::kEmbeddingA:
      return is_embedding ? &module.a : nullptr;
    case TensorRole::kEmbeddingB:
      return is_embedding ? &module.b : nullptr;
    case TensorRole::kLoraBias:
      return is_linear ? &module.lora_bias : nullptr;
    case TensorRole::kMagnitude:
      return is_linear || is_embedding ? &module.magnitude : nullptr;
    case TensorRole::kTokenRows:
      return module.is_end() || module.is_embedding() ? &module.token_rows : nullptr;
    case TensorRole::kWeight:
      return place_in(module.weight, name.holder);
    case TensorRole::kBias:
      return module.has_bias ? place_in(module.bias, name.holder) : nullptr;
  }
  return nullptr;
}

bool is_repeat(const StoredTensor& a, const StoredTensor& b) {
  return a.dtype == b.dtype && a.shape == b.shape && std::ranges::equal(a.bytes, b.bytes);
}

// PEFT saves DoRA's magnitude under two names for an embedding that it saves whole.
void put(const StoredTensor*& place, const StoredTensor& tensor) {
  if (place != nullptr && !is_repeat(*place, tensor)) {
    throw InputError(fmt::format("tensors {} and {} differ, but name the same matrix", in_quotes(place->name),
                                 in_quotes(tensor.name)));
  }
  place = &tensor;
}

// False if the tensor is no LoRA matrix on a layer's fused experts.
bool file_fused(Inventory& inventory, const std::map<std::string, int>& layers, const TensorName& name,
                const StoredTensor& tensor) {
  const auto layer = layers.find(name.path);
  const bool is_a = name.role == TensorRole::kLoraA;
  if (layer == layers.end() || name.holder == Holder::kCopy || (!is_a && name.role != TensorRole::kLoraB))
    return false;
  SavedExperts& experts = inventory.fused[layer->second];
  experts.trained_path = name.trained_path;
  SavedPair& pair = name.holder == Holder::kWrapped ? experts.inner : experts.outer;
  put(is_a ? pair.a : pair.b, tensor);
  return true;
}

// A module's path as checkpoints of today have it.
std::string known_module_path(const WeightNames& names, const std::string& path) {
  const std::string weight = known_path(names, stored_path(names, path) + ".weight");
  return weight.ends_with(".weight") ? weight.substr(0, weight.rfind('.')) : path;
}

[[noreturn]] void refuse_unknown(const ModelSpec& spec, const StoredTensor& tensor, const std::string& path) {
  if (path.ends_with(kLayerInputTableName) || path.ends_with(".conv1d")) {
    throw InputError(fmt::format("changing {} is not supported, and tensor {} does",
                                 path.substr(path.rfind('.') + 1), in_quotes(tensor.name)));
  }
  throw InputError(fmt::format(
      "tensor {} matches no module of this {} model of {} layers; was the adapter trained on another?",
      in_quotes(tensor.name), spec.family, spec.layer_count()));
}

// The config's patterns were written for the trained model's paths, also those of modules without tensors.
void add_trained_paths(const WeightNames& names, std::vector<SavedModule>& modules) {
  const std::string body = body_path(names, "");
  const auto rest_of = [&](const SavedModule& module) { return module.path().substr(body.size()); };
  const auto wrapped = std::ranges::find_if(modules, [&](const SavedModule& module) {
    return module.paths.size() > 1 && module.path().starts_with(body) &&
           module.paths.back().ends_with(rest_of(module));
  });
  if (wrapped == modules.end()) return;
  const std::string prefix =
      wrapped->paths.back().substr(0, wrapped->paths.back().size() - rest_of(*wrapped).size());
  for (SavedModule& module : modules) {
    if (module.paths.size() == 1 && module.path().starts_with(body))
      module.paths.push_back(prefix + rest_of(module));
  }
}

}  // namespace

SavedModule& Inventory::the(ModuleKind kind) { return *std::ranges::find(modules, kind, &SavedModule::kind); }

Inventory take_inventory(const ModelSpec& spec, std::span<const StoredTensor> tensors, bool headless) {
  const WeightNames& names = family_named(spec.family).names;
  Inventory inventory;
  std::vector<std::pair<const StoredTensor*, TensorName>> parsed;
  bool apart = false;
  const std::string in_experts = fmt::format(".{}.", names.experts);
  for (const StoredTensor& tensor : tensors) {
    if (spec.multimodal && is_for_tower(tensor.name)) {
      inventory.of_towers.push_back(&tensor);
      continue;
    }
    TensorName name = parse_tensor_name(tensor.name);
    if (const std::string body = body_path(names, ""); headless && !name.path.starts_with(body))
      name.path.insert(0, body);
    name.path = known_module_path(names, name.path);
    // Such a module never ran, in the versions of transformers that had it.
    if (is_unused_kv(spec, name.path)) continue;
    inventory.by_expert |= name.path.find(in_experts) != std::string::npos;
    for (const Module module : {Module::kDeltaQuery, Module::kDeltaKey, Module::kDeltaValue})
      apart |= name.path.ends_with(projection_of(module).name);
    parsed.emplace_back(&tensor, std::move(name));
  }
  std::map<std::string, int> expert_layers;
  for (int layer = 0; layer < spec.layer_count(); ++layer) {
    if (spec.layers[layer].has_experts()) expert_layers[layer_path(names, layer, names.experts)] = layer;
  }

  inventory.modules = saved_modules_of(spec, inventory.by_expert ? INT32_MAX : 1, apart);
  std::map<std::string, SavedModule*> by_path;
  for (SavedModule& module : inventory.modules) by_path[module.path()] = &module;

  for (const auto& [stored, name] : parsed) {
    const StoredTensor& tensor = *stored;
    if (file_fused(inventory, expert_layers, name, tensor)) continue;
    const auto found = by_path.find(name.path);
    if (found == by_path.end()) refuse_unknown(spec, tensor, name.path);
    SavedModule& module = *found->second;
    const StoredTensor** place = place_in(module, name);
    if (place == nullptr) {
      throw InputError(fmt::format(
          "tensor {} is no part that {} of this {} model can have; was the adapter trained on another?",
          in_quotes(tensor.name), module.path(), spec.family));
    }
    put(*place, tensor);
    if (std::ranges::count(module.paths, name.trained_path) == 0) module.paths.push_back(name.trained_path);
  }
  add_trained_paths(names, inventory.modules);
  return inventory;
}

bool check_weights(const TensorView& values, const StoredTensor& source) {
  const TensorView stored = values.col_stride == 1 ? values : values.transposed();
  std::vector<float> row(stored.cols);
  uint32_t largest = 0;  // Magnitudes order as their bits do, with infinity and NaN on top.
  for (int64_t i = 0; i < stored.rows; ++i) {
    stored.read_row(i, row.data(), DType::kFloat32);
    for (const float value : row) largest = std::max(largest, std::bit_cast<uint32_t>(value) & 0x7fffffff);
  }
  if (largest >= 0x7f800000) {
    throw InputError(
        fmt::format("tensor {} holds a weight that is not finite (NaN or infinity)", in_quotes(source.name)));
  }
  return largest != 0;
}

}  // namespace lorafleet::model
