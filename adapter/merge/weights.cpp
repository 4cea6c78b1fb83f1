// Gathers what each adapter of a stack does to a tensor. Only one that runs alone replaces or stretches
// anything.
#include "adapter/merge/weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "adapter/merge/fold.h"
#include "base/error.h"

namespace lorafleet::model {
namespace {

// An empty change if there is none.
ModuleChange change_of(const Adapter& adapter, int layer, Module module) {
  const auto found = std::ranges::find_if(adapter.modules, [&](const ModuleChange& change) {
    return change.layer == layer && change.module == module;
  });
  return found != adapter.modules.end() ? *found : ModuleChange{};
}

std::optional<LoraProduct> product_of(const MergeItem& item, int layer, Module module, int expert = 0) {
  const std::vector<LoraTarget>& targets = item.adapter->targets;
  const auto place = LoraTarget{.layer = layer, .module = module, .expert = expert}.place();
  const auto found = std::ranges::lower_bound(targets, place, {}, &LoraTarget::place);
  if (found == targets.end() || found->place() != place) return std::nullopt;
  const LoraMatrices& matrices = item.adapter->matrices[found - targets.begin()];
  return LoraProduct{matrices.b, matrices.a, found->scale * item.strength};
}

Fold linear_fold(const Checkpoint& base, std::span<const MergeItem> stack, int layer, Module module,
                 int expert = 0) {
  Fold fold{.start = base.weight(layer, module, expert)};
  for (const MergeItem& item : stack) {
    const ModuleChange change = change_of(*item.adapter, layer, module);
    if (change.weight) fold.start = *change.weight;
    if (!change.rows.tokens.empty()) fold.rows = change.rows;
    if (const std::optional<LoraProduct> product = product_of(item, layer, module, expert))
      fold.products.push_back(*product);
    if (change.magnitude) fold.row_norms = change.magnitude;
  }
  return fold;
}

Fold embedding_fold(const TensorView& table, std::span<const MergeItem> stack,
                    EmbeddingChange Adapter::* which) {
  Fold fold{.start = table};
  for (const auto& [adapter, strength] : stack) {
    const EmbeddingChange& change = adapter->*which;
    if (change.table) fold.start = *change.table;
    if (!change.rows.tokens.empty()) fold.rows = change.rows;
    if (change.lora)
      fold.products.push_back(
          {change.lora->a.transposed(), change.lora->b.transposed(), change.scale * strength});
    if (change.magnitude) fold.column_norms = change.magnitude;
  }
  return fold;
}

bool same_result(const Fold& head, const Fold& embedding) {
  const auto same = [](const TensorView& a, const TensorView& b) {
    return a.data == b.data || same_values(a, b);
  };
  const auto same_product = [](const LoraProduct& a, const LoraProduct& b) {
    return a.scale == b.scale && same_values(a.left, b.left) && same_values(a.right, b.right);
  };
  return !head.row_norms && !embedding.column_norms &&
         std::ranges::equal(head.products, embedding.products, same_product) &&
         head.rows.tokens == embedding.rows.tokens && same(head.rows.rows, embedding.rows.rows) &&
         same(head.start, embedding.start);
}

HeldTensor norm_part(const TensorView& of_base, std::span<const MergeItem> stack, int layer, NormSite site,
                     std::optional<TensorView> NormChange::* part) {
  for (const MergeItem& item : stack) {
    for (const NormChange& change : item.adapter->norms) {
      if (change.layer == layer && change.site == site && change.*part) return {*(change.*part)};
    }
  }
  return {of_base};
}

void check_stack(std::span<const MergeItem> stack) {
  for (size_t i = 0; i < stack.size(); ++i) {
    const auto& [adapter, strength] = stack[i];
    if (!std::isfinite(strength))
      throw InputError(fmt::format("a strength must be a finite number, not {}", strength));
    const auto biases_kv_up = [](const ModuleChange& change) {
      return change.module == Module::kKvUp && change.lora_bias;
    };
    if (std::ranges::any_of(adapter->modules, biases_kv_up))
      throw InputError(
          "lora_bias gives kv_b_proj a bias, for which merged weights have no place; serve the adapter "
          "unmerged");
    if (adapter->task != TaskSpec{})
      throw InputError(fmt::format("the adapter cannot be merged: {}", adapter->runs_alone));
    if (adapter->tower || !adapter->why_no_images.empty())
      throw InputError("the adapter changes the tower for images, which is not merged; serve it unmerged");
    if (adapter->runs_alone.empty()) continue;
    if (stack.size() > 1)
      throw InputError(fmt::format("adapter {} of the {} cannot be stacked: {}", i + 1, stack.size(),
                                   adapter->runs_alone));
    if (strength != 1)
      throw InputError(
          fmt::format("the adapter can only have the strength 1, not {}: {}", strength, adapter->runs_alone));
  }
}

}  // namespace

MergedWeights::MergedWeights(const ModelSpec& spec, const Checkpoint& base, std::vector<MergeItem> stack)
    : spec_(spec), base_(base), stack_(std::move(stack)) {
  check_stack(stack_);
  std::erase_if(stack_, [](const MergeItem& item) { return item.strength == 0; });
  tied_head_ =
      base.tied_head() && same_result(linear_fold(base, stack_, 0, Module::kHead),
                                      embedding_fold(base.token_embedding(), stack_, &Adapter::tokens));
}

HeldTensor MergedWeights::weight(int layer, Module module, int expert) const {
  return folded(linear_fold(base_, stack_, layer, module, expert));
}

std::optional<HeldTensor> MergedWeights::bias(int layer, Module module) const {
  std::optional<TensorView> start;
  if (spec_.has_bias[static_cast<size_t>(module)]) start = base_.bias(layer, module);
  std::vector<std::pair<TensorView, float>> added;
  for (const MergeItem& item : stack_) {
    const ModuleChange change = change_of(*item.adapter, layer, module);
    if (change.bias) start = change.bias;
    if (change.lora_bias) added.emplace_back(*change.lora_bias, product_of(item, layer, module)->scale);
  }
  if (added.empty()) return start ? std::optional(HeldTensor{*start}) : std::nullopt;

  const int64_t size = added.front().first.cols;
  const auto sum = std::make_shared<std::vector<float>>(size);
  if (start) start->read_row(0, sum->data(), DType::kFloat32);
  std::vector<float> values(size);
  for (const auto& [vector, scale] : added) {
    vector.read_row(0, values.data(), DType::kFloat32);
    for (int64_t i = 0; i < size; ++i) (*sum)[i] += scale * values[i];
  }
  return HeldTensor{{reinterpret_cast<const std::byte*>(sum->data()), DType::kFloat32, 1, size, size}, sum};
}

HeldTensor MergedWeights::norm_weight(int layer, NormSite site) const {
  return norm_part(base_.norm_weight(layer, site), stack_, layer, site, &NormChange::weight);
}

HeldTensor MergedWeights::norm_bias(int layer, NormSite site) const {
  return norm_part(base_.norm_bias(layer, site), stack_, layer, site, &NormChange::bias);
}

HeldTensor MergedWeights::token_embedding() const {
  return folded(embedding_fold(base_.token_embedding(), stack_, &Adapter::tokens));
}

HeldTensor MergedWeights::position_embedding() const {
  return folded(embedding_fold(base_.position_embedding(), stack_, &Adapter::positions));
}

bool MergedWeights::has_bias(Module module) const {
  const auto makes_one = [&](const ModuleChange& change) {
    return change.module == module && change.lora_bias;
  };
  return spec_.has_bias[static_cast<size_t>(module)] ||
         std::ranges::any_of(stack_, [&](const MergeItem& item) {
           return std::ranges::any_of(item.adapter->modules, makes_one);
         });
}

bool MergedWeights::tied_head() const { return tied_head_; }

int MergedWeights::vocab() const { return stack_.empty() ? spec_.vocab : stack_.front().adapter->vocab; }

}  // namespace lorafleet::model
