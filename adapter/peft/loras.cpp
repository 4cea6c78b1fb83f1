// The config and the tensors must name the same parts: where they differ, PEFT would drop a tensor or keep an
// untrained one, with at most a warning.
#include "adapter/peft/loras.h"

#include <fmt/format.h>

namespace lorafleet::model {
namespace {

void refuse_unselected(const SavedModule& module) {
  for (const StoredTensor* tensor : {module.a, module.b, module.lora_bias, module.magnitude}) {
    if (tensor == nullptr) continue;
    throw InputError(
        fmt::format("tensor {} is for a module that the config does not select (see target_modules, "
                    "exclude_modules, layers_to_transform and modules_to_save)",
                    in_quotes(tensor->name)));
  }
}

int64_t outputs_of(const SavedModule& module) { return module.is_embedding() ? module.cols : module.rows; }

SavedLora read_matrices(const SavedModule& module, int lora_rank) {
  if (module.a == nullptr || module.b == nullptr) {
    throw InputError(fmt::format("{} selects {}, but the tensor lora_{}{} for it is missing",
                                 module.weight_paths.empty() ? "target_modules" : "target_parameters",
                                 module.path(), module.is_embedding() ? "embedding_" : "",
                                 module.a == nullptr ? 'A' : 'B'));
  }
  const int64_t in = module.is_embedding() ? module.rows : module.cols;
  if (const Shape& shape = module.a->shape; shape.size() == 2 && shape[0] != lora_rank && shape[1] == in) {
    throw InputError(
        fmt::format("tensor {} has the wrong shape: rank {}, where the config's r and rank_pattern give {}",
                    in_quotes(module.a->name), shape[0], lora_rank));
  }
  LoraMatrices matrices;
  try {
    matrices = {module.a->view({lora_rank, in}), module.b->view({outputs_of(module), lora_rank})};
  } catch (const InputError& error) {
    const bool is_shape =
        module.a->shape != Shape{lora_rank, in} || module.b->shape != Shape{outputs_of(module), lora_rank};
    if (!is_shape) throw;
    throw InputError(
        fmt::format("{}; was the adapter trained on another base model{}?", error.what(),
                    module.is_end() ? ", or on a resized vocabulary that it does not hold" : ""));
  }
  const bool a_is_set = check_weights(matrices.a, *module.a);
  const bool b_is_set = check_weights(matrices.b, *module.b);
  return {.matrices = matrices, .has_effect = a_is_set && b_is_set};
}

// A vector that each LoRA has if the config's `flag` is set, and none has otherwise.
std::optional<TensorView> read_vector(const SavedModule& module, const StoredTensor* tensor,
                                      const Json& config, std::string_view flag, std::string_view name) {
  if (!config.flag(flag)) {
    if (tensor == nullptr) return std::nullopt;
    throw InputError(
        fmt::format("tensor {} is {}, but the config does not set {}", in_quotes(tensor->name), name, flag));
  }
  if (tensor == nullptr)
    throw InputError(fmt::format("{} is set, but {} for {} is missing", flag, name, module.path()));
  const int64_t size = outputs_of(module);
  // DoRA's first implementation saved a column.
  const TensorView vector =
      tensor->shape == Shape{size, 1} ? tensor->view({size, 1}).transposed() : tensor->view({size});
  check_weights(vector, *tensor);
  return vector;
}

}  // namespace

std::optional<SavedLora> read_lora(const SavedModule& module, const SavedModule* tied, const Json& config,
                                   const Targeting& targeting) {
  if (!module.has_lora) {
    refuse_unselected(module);
    return std::nullopt;
  }
  const ModulePaths paths = module.weight_paths.empty() ? module.paths : module.weight_paths;
  const int lora_rank = targeting.lora_rank(paths);
  const bool borrows = tied != nullptr && module.a == nullptr && module.b == nullptr;
  SavedLora lora = read_matrices(borrows ? *tied : module, lora_rank);
  if (borrows) lora.matrices = {lora.matrices.b.transposed(), lora.matrices.a.transposed()};
  lora.scale = targeting.scale(paths, lora_rank);

  if (module.is_embedding() && config.flag("lora_bias")) {
    throw InputError(
        fmt::format("lora_bias is set, which PEFT does not allow on an embedding such as {}", module.path()));
  }
  lora.lora_bias = read_vector(module, module.lora_bias, config, "lora_bias", "a bias of lora_B");
  lora.magnitude = read_vector(module, module.magnitude, config, "use_dora", "DoRA's lora_magnitude_vector");
  if (lora.lora_bias) lora.has_effect |= check_weights(*lora.lora_bias, *module.lora_bias);
  lora.has_effect = (lora.has_effect && lora.scale != 0) || lora.magnitude;
  return lora;
}

}  // namespace lorafleet::model
