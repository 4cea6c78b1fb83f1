// A LoRA on the convolution of the patches is one on a linear layer, with more dimensions.
#include "adapter/peft/tower.h"

#include <fmt/format.h>

#include <map>

#include "adapter/peft/inventory.h"
#include "adapter/peft/tensor_name.h"
#include "model/vision/spec.h"

namespace lorafleet::model {
namespace {

struct TowerLora {
  SavedPair pair;
  std::string trained_path;
};

TensorView flattened(const StoredTensor& tensor, int64_t rows, int64_t cols) {
  TensorView view = tensor.view(tensor.shape);
  if (tensor.shape.size() < 2 || tensor.shape.front() != rows || view.rows * view.cols != rows * cols)
    view = tensor.view({rows, cols});  // It throws.
  view = {view.data, view.dtype, rows, cols, cols};
  check_weights(view, tensor);
  return view;
}

std::map<std::string, TowerLora> loras_by_path(std::span<const StoredTensor* const> tensors) {
  std::map<std::string, TowerLora> loras;
  for (const StoredTensor* tensor : tensors) {
    const TensorName name = parse_tensor_name(tensor->name);
    const std::string path = tower_path(name.path);
    if (path.starts_with("vision_tower.head.")) continue;  // Nothing reads its result.
    const bool is_a = name.role == TensorRole::kLoraA;
    if (name.holder != Holder::kModule || (!is_a && name.role != TensorRole::kLoraB))
      throw InputError(fmt::format("tensor {} is no plain LoRA", in_quotes(tensor->name)));
    (is_a ? loras[path].pair.a : loras[path].pair.b) = tensor;
    loras[path].trained_path = name.trained_path;
  }
  return loras;
}

Adapter tower_adapter(const VisionSpec& vision, std::map<std::string, TowerLora> loras,
                      const Targeting& targeting) {
  std::map<std::tuple<int, int, int>, std::pair<LoraTarget, LoraMatrices>> found;
  for (const StoredLinear& linear : tower_linears(vision)) {
    const auto lora = loras.extract(linear.path);
    if (!lora) continue;
    const auto& [pair, trained_path] = lora.mapped();
    const ModulePaths paths(&trained_path, 1);
    if (pair.a == nullptr || pair.b == nullptr || !targeting.selects_projection(linear.layer, paths))
      throw InputError(fmt::format("the config and the tensors disagree on {}", linear.path));
    if (linear.in != shape_of(vision.tower, linear.parts.front().module).in)
      throw InputError(fmt::format("a LoRA on {} is not supported at this patch size", linear.path));
    const int rank = targeting.lora_rank(paths);
    const LoraMatrices whole = {flattened(*pair.a, rank, linear.in), flattened(*pair.b, linear.out, rank)};
    for (const auto& [module, out] : linear.parts) {
      const LoraTarget target = {linear.layer, module, rank, targeting.scale(paths, rank)};
      found[target.place()] = {target, {whole.a, whole.b.slice(out, {0, rank})}};
    }
  }
  if (!loras.empty())
    throw InputError(fmt::format("{} is no linear layer of the tower", in_quotes(loras.begin()->first)));
  Adapter adapter{.vocab = vision.tower.vocab};
  for (const auto& [place, lora] : found) {
    adapter.targets.push_back(lora.first);
    adapter.matrices.push_back(lora.second);
  }
  return adapter;
}

}  // namespace

void read_tower_loras(Adapter& adapter, const ModelSpec& spec, std::span<const StoredTensor* const> tensors,
                      const Targeting& targeting) {
  if (tensors.empty()) return;
  if (!spec.vision) {
    adapter.warnings.push_back(
        fmt::format("{} tensors, such as {}, are for images or sound; they have no effect on text, which is "
                    "all that this model takes here",
                    tensors.size(), in_quotes(tensors.front()->name)));
    return;
  }
  try {
    if (!adapter.task.invocation.empty()) throw InputError("an activated LoRA cannot change the tower");
    Adapter tower = tower_adapter(*spec.vision, loras_by_path(tensors), targeting);
    if (!tower.targets.empty()) adapter.tower = std::make_shared<const Adapter>(std::move(tower));
  } catch (const InputError& error) {
    adapter.why_no_images = error.what();
    adapter.warnings.push_back("it serves text, but refuses images: " + adapter.why_no_images);
  }
}

}  // namespace lorafleet::model
