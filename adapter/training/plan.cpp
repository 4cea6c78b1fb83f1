// Selects modules as PEFT's target_modules does. An expert's gate and up share their A, as in PEFT's
// target_parameters.
#include "adapter/training/plan.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

#include "adapter/peft/experts.h"
#include "base/error.h"
#include "base/json.h"

namespace lorafleet::model {
namespace {

// With the paths that transformers has in memory.
std::vector<StoredLinear> all_linears(const ModelSpec& spec) {
  std::vector<StoredLinear> linears = stored_linears(spec, 0);
  for (StoredLinear& linear : linears)
    linear.path = loaded_path(family_named(spec.family).names, linear.path);
  const std::vector<std::string> paths = fused_paths(spec);
  auto path = paths.begin();
  for (int layer = 0; layer < spec.layer_count(); ++layer) {
    if (!spec.layers[layer].has_experts()) continue;
    for (const Linear kind : {Linear::kExpertGateUp, Linear::kExpertDown}) {
      StoredLinear linear = {*path++, layer, shape_of(spec, traits_of(kind).first).in};
      for (const Module module : modules_of(spec, kind)) {
        linear.parts.push_back({module, {linear.out, shape_of(spec, module).out}});
        linear.out += linear.parts.back().out.size;
      }
      for (; linear.expert < spec.experts.count; ++linear.expert) linears.push_back(linear);
    }
  }
  for (StoredLinear& linear : linears) {
    if (spec.multimodal && linear.path.starts_with("model."))
      linear.path.insert(linear.path.find('.'), "." + spec.text_module);
  }
  return linears;
}

// Empty for a module that is trained only if it is named.
std::string_view group_of(Module module) {
  if (module == Module::kHead) return "head";
  if (module == Module::kRouter || module == Module::kSharedWeight) return "";
  return is_expert(module) || projection_of(module).name.starts_with("mlp.") ? "mlp" : "attention";
}

bool is_selected_by(const std::string& target, const StoredLinear& linear) {
  return !target.empty() && (target == group_of(linear.parts.front().module) || linear.path == target ||
                             linear.path.ends_with("." + target));
}

const LoraMatrices* find_lora(const Adapter& adapter, const StoredLinear& linear, Module module) {
  const auto place = LoraTarget{.layer = linear.layer, .module = module, .expert = linear.expert}.place();
  const auto found = std::ranges::lower_bound(adapter.targets, place, {}, &LoraTarget::place);
  return found != adapter.targets.end() && found->place() == place
             ? &adapter.matrices[found - adapter.targets.begin()]
             : nullptr;
}

std::vector<LoraTarget> targets_of(const TrainingPlan& plan) {
  std::vector<LoraTarget> targets;
  for (const TrainedLora& lora : plan.loras) {
    for (const StoredLinear::Part& part : lora.linear.parts)
      targets.push_back({lora.linear.layer, part.module, plan.shape.rank, plan.scale(), lora.linear.expert});
  }
  return targets;
}

}  // namespace

std::string why_untrainable(const ModelSpec& spec) {
  const auto has_any = [&](auto is_so) { return std::ranges::any_of(spec.layers, is_so); };
  const bool shares_kv = has_any([](const LayerSpec& layer) { return layer.kv_source || layer.wide_heads; });
  const bool has_both =
      has_any([](const LayerSpec& layer) { return layer.has_mlp() && layer.has_experts(); });
  const char* part = spec.latent.used()                ? "latent attention"
                     : spec.attention.norms_span_heads ? "norms that span heads"
                     : spec.layer_input > 0            ? "inputs for each layer"
                     : shares_kv || spec.attention.norms_values
                         ? "layers with shared, wider or normed keys and values"
                     : has_both                         ? "an MLP beside experts"
                     : spec.quantization.changes_inputs ? "shifted, smoothed or rotated inputs"
                                                        : nullptr;
  if (part == nullptr) return "";
  return fmt::format("adapters cannot be trained on this {} model: there is no backward pass for {}",
                     spec.family, part);
}

TrainingPlan plan_training(const ModelSpec& spec, LoraShape shape) {
  if (const std::string why = why_untrainable(spec); !why.empty()) throw InputError(why);
  if (shape.rank < 1 || shape.rank > kMaxTrainedRank)
    throw InputError(fmt::format("a trained rank is from 1 to {}, not {}", kMaxTrainedRank, shape.rank));
  if (shape.targets.empty()) throw InputError("no target is given, so there is nothing to train");
  TrainingPlan plan{.shape = std::move(shape)};
  std::vector<bool> used(plan.shape.targets.size());
  for (StoredLinear& linear : all_linears(spec)) {
    bool selected = false;
    for (size_t i = 0; i < used.size(); ++i) {
      if (is_selected_by(plan.shape.targets[i], linear)) used[i] = selected = true;
    }
    if (!selected) continue;
    if (linear.parts.front().module == Module::kRouter)
      throw InputError(fmt::format("a router, such as {}, cannot be trained", linear.path));
    const int64_t floats = plan.shape.rank * (linear.in + linear.out);
    plan.loras.push_back({std::move(linear), std::exchange(plan.floats, plan.floats + floats)});
  }
  if (const auto unused = std::ranges::find(used, false); unused != used.end()) {
    throw InputError(fmt::format(
        "the target {} cannot be trained: give attention, mlp, head, or a linear layer's name such as {}",
        in_quotes(plan.shape.targets[unused - used.begin()]), projection_name(spec, Module::kOutput)));
  }
  plan.floats =
      (plan.floats + TrainingPlan::kRowFloats - 1) / TrainingPlan::kRowFloats * TrainingPlan::kRowFloats;
  return plan;
}

int TrainingPlan::tile_pages(const ModelSpec& spec, const PageLayout& pages, Split split) const {
  const std::vector<LoraTarget> targets = targets_of(*this);
  int most = 0;
  for (int rank = 0; rank < split.ranks; ++rank)
    most = std::max(most, adapter_layout(spec, targets, split.rank(rank)).pages(pages));
  return most;
}

int64_t TrainingPlan::pool_pages(const ModelSpec& spec, const PageLayout& pages, Split split) const {
  // Behind the gradient, each of its rows has room for its sum of squares.
  const uint64_t bytes = state_bytes() + weight_bytes() + weight_bytes() / kRowFloats;
  return tile_pages(spec, pages, split) +
         static_cast<int64_t>((bytes + pages.page_bytes() - 1) / pages.page_bytes());
}

// The engine's numbers are the same in every C++ library, unlike a distribution's.
std::vector<float> TrainingPlan::draw_weights(uint64_t seed) const {
  std::vector<float> weights(floats);
  std::mt19937_64 random(seed);
  for (const TrainedLora& lora : loras) {
    // PEFT draws the A of all experts as one linear layer with their inputs.
    const float bound = 1 / std::sqrt(static_cast<float>(lora.linear.in));
    for (int64_t i = lora.first; i < first_of_b(lora); ++i)
      weights[i] = bound * (static_cast<float>(random() >> 40) * 0x1p-23F - 1);
  }
  return weights;
}

Adapter TrainingPlan::adapter_of(const ModelSpec& spec, std::span<const float> weights) const {
  const auto view_at = [&](int64_t first, int64_t cols) {
    return TensorView{std::as_bytes(weights.subspan(first)).data(), DType::kFloat32, shape.rank, cols, cols};
  };
  std::vector<std::pair<LoraTarget, LoraMatrices>> sorted;
  const std::vector<LoraTarget> targets = targets_of(*this);
  for (const TrainedLora& lora : loras) {
    for (const StoredLinear::Part& part : lora.linear.parts) {
      const TensorView b =
          view_at(first_of_b(lora), lora.linear.out).slice({0, shape.rank}, part.out).transposed();
      sorted.emplace_back(targets[sorted.size()], LoraMatrices{view_at(lora.first, lora.linear.in), b});
    }
  }
  std::ranges::sort(sorted, {}, [](const auto& entry) { return entry.first.place(); });
  Adapter adapter{.vocab = spec.vocab};
  for (const auto& [target, matrices] : sorted) {
    adapter.targets.push_back(target);
    adapter.matrices.push_back(matrices);
  }
  return adapter;
}

LoraShape shape_to_continue(const ModelSpec& spec, const Adapter& adapter) {
  const auto refuse = [](const std::string& why) {
    throw InputError("training cannot go on from this adapter: " + why);
  };
  if (!adapter.runs_alone.empty()) refuse(adapter.runs_alone);
  if (adapter.targets.empty() || !adapter.modules.empty() || !adapter.norms.empty() ||
      !adapter.tokens.empty() || !adapter.positions.empty())
    refuse("it changes more than a plain LoRA on linear layers does");
  const LoraTarget& first = adapter.targets.front();
  const auto differs = [&](const LoraTarget& other) {
    return other.lora_rank != first.lora_rank || other.scale != first.scale;
  };
  if (std::ranges::any_of(adapter.targets, differs)) refuse("its modules differ in rank or in alpha");
  LoraShape shape = {first.lora_rank, first.scale * static_cast<float>(first.lora_rank)};
  const std::vector<StoredLinear> linears = all_linears(spec);
  for (const StoredLinear& linear : linears) {
    const auto has_lora = [&](Module module) { return find_lora(adapter, linear, module) != nullptr; };
    if (std::ranges::any_of(linear.parts, has_lora, &StoredLinear::Part::module) &&
        (shape.targets.empty() || shape.targets.back() != linear.path))
      shape.targets.push_back(linear.path);
  }
  for (const TrainedLora& lora : plan_training(spec, shape).loras) {
    const LoraMatrices* leader = find_lora(adapter, lora.linear, lora.linear.parts.front().module);
    for (const StoredLinear::Part& part : lora.linear.parts) {
      const LoraMatrices* own = find_lora(adapter, lora.linear, part.module);
      if (own == nullptr || !same_values(own->a, leader->a))
        refuse("it has separate LoRAs on the parts of " + lora.linear.path);
    }
  }
  return shape;
}

std::vector<float> weights_to_continue(const TrainingPlan& plan, const Adapter& adapter) {
  std::vector<float> weights(plan.floats);
  for (const TrainedLora& lora : plan.loras) {
    for (const StoredLinear::Part& part : lora.linear.parts) {
      const LoraMatrices& own = *find_lora(adapter, lora.linear, part.module);
      for (int row = 0; row < plan.shape.rank; ++row) {
        own.a.read_row(row, &weights[lora.first + row * lora.linear.in], DType::kFloat32);
        own.b.transposed().read_row(
            row, &weights[plan.first_of_b(lora) + row * lora.linear.out + part.out.begin], DType::kFloat32);
      }
    }
  }
  return weights;
}

}  // namespace lorafleet::model
