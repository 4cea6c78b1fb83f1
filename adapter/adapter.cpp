// Sets an adapter's config against its tensors, module by module, and states the result in the decoder's
// terms.
#include "adapter/adapter.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <numeric>

#include "adapter/peft/experts.h"
#include "adapter/peft/features.h"
#include "adapter/peft/loras.h"
#include "adapter/peft/replacements.h"
#include "adapter/peft/task.h"
#include "adapter/peft/tower.h"
#include "adapter/saved.h"

namespace lorafleet::model {
namespace {

struct Storage {
  std::shared_ptr<const void> saved;
  BuiltTensors built;
};

// The model's own name within an id, a path of either kind, or a snapshot's path in Hugging Face's cache.
std::string short_name_of(std::string name) {
  for (char& c : name) c = c == '\\' ? '/' : static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (const size_t snapshots = name.find("/snapshots/"); snapshots != std::string::npos) {
    name.resize(snapshots);
    if (const size_t dashes = name.rfind("--"); dashes != std::string::npos) name.erase(0, dashes + 2);
  }
  while (name.ends_with('/')) name.pop_back();
  return name.substr(name.rfind('/') + 1);
}

void add_linear(Adapter& adapter, const SavedModule& module, const std::optional<SavedLora>& lora,
                const Replacement& replacement) {
  if (replacement.weight && module.is(Module::kKvUp))
    throw InputError(
        fmt::format("replacing the weights of {} is not supported; a LoRA on it is", module.path()));
  for (const StoredLinear::Part& part : module.parts) {
    const auto share = [&](const std::optional<TensorView>& vector) {
      return vector ? std::optional(vector->slice({0, 1}, part.out)) : std::nullopt;
    };
    ModuleChange change{.layer = module.layer,
                        .module = part.module,
                        .rows = replacement.rows,
                        .bias = share(replacement.bias)};
    if (replacement.weight) change.weight = replacement.weight->slice(part.out, {0, module.cols});
    if (lora) {
      adapter.targets.push_back({module.layer, part.module, lora->lora_rank(), lora->scale, module.expert});
      adapter.matrices.push_back(
          {lora->matrices.a, lora->matrices.b.slice(part.out, {0, lora->lora_rank()})});
      change.lora_bias = share(lora->lora_bias);
      change.magnitude = share(lora->magnitude);
    }
    if (change.weight || !change.rows.tokens.empty() || change.bias || change.lora_bias || change.magnitude)
      adapter.modules.push_back(std::move(change));
  }
}

void add_module(Adapter& adapter, const SavedModule& module, const std::optional<SavedLora>& lora,
                const Replacement& replacement) {
  if (module.kind == ModuleKind::kNorm) {
    if (replacement.weight || replacement.bias)
      adapter.norms.push_back({module.layer, module.site, replacement.weight, replacement.bias});
  } else if (module.is_embedding()) {
    EmbeddingChange& change = module.kind == ModuleKind::kTokens ? adapter.tokens : adapter.positions;
    change = {.table = replacement.weight, .rows = replacement.rows};
    if (!lora) return;
    change.lora = lora->matrices;
    change.scale = lora->scale;
    change.magnitude = lora->magnitude;
  } else {
    add_linear(adapter, module, lora, replacement);
  }
}

// Empty if all that happens to the module is an addition.
std::string reason_to_run_alone(const SavedModule& module, const std::optional<SavedLora>& lora,
                                const Replacement& replacement) {
  if (lora && lora->magnitude) return "it uses DoRA";
  if (replacement.weight) return fmt::format("it replaces the weights of {}", module.path());
  if (replacement.bias) return fmt::format("it replaces the bias of {}", module.path());
  if (!replacement.rows.tokens.empty())
    return fmt::format("it replaces some tokens' weights in {}", module.path());
  return "";
}

void warn_of_names(std::vector<std::string>& warnings, const ModelSpec& spec, const Inventory& inventory,
                   const Targeting& targeting, bool headless) {
  std::vector<std::string> paths;
  std::vector<std::string> parameters = fused_paths(spec);
  for (const SavedModule& module : inventory.modules) {
    parameters.insert(parameters.end(), module.weight_paths.begin(), module.weight_paths.end());
    if (module.kind != ModuleKind::kNorm) paths.insert(paths.end(), module.paths.begin(), module.paths.end());
  }
  if (const auto unused = targeting.targets().names_without(paths);
      !unused.empty() && inventory.of_towers.empty()) {
    warnings.push_back(fmt::format(
        "target_modules has {} entries that name no linear layer or embedding of this model, such as {}",
        unused.size(), in_quotes(unused.front())));
  }
  if (const auto unused = targeting.parameters().names_without(parameters); !unused.empty()) {
    warnings.push_back(
        fmt::format("target_parameters has {} entries that name no linear layer's weight and no experts of "
                    "this model, such as {}",
                    unused.size(), in_quotes(unused.front())));
  }
  if (inventory.experts_passed_over) {
    warnings.emplace_back(
        "target_modules selects the experts, but the adapter has no tensors for them, so they stay the "
        "base's, as in PEFT");
  }
  const WeightNames& names = family_named(spec.family).names;
  const auto wrapped = std::ranges::find_if(inventory.modules, [&](const SavedModule& module) {
    const std::string& trained = module.paths.back();
    return known_path(names, stored_path(names, spec.multimodal ? unwrapped_path(trained) : trained) +
                                 ".weight") != module.path() + ".weight";
  });
  if (wrapped != inventory.modules.end() && !headless) {
    warnings.push_back(fmt::format("the tensors were saved from a wrapped model: {} is taken for {}",
                                   in_quotes(wrapped->paths.back()), wrapped->path()));
  }
}

// PEFT unties two LoRAs when it casts them, as it does on a 16-bit base. They are then trained separately.
void warn_of_broken_tie(Adapter& adapter) {
  const auto target = std::ranges::find(adapter.targets, Module::kHead, &LoraTarget::module);
  const LoraMatrices& head = adapter.matrices[target - adapter.targets.begin()];
  const LoraMatrices& embedding = *adapter.tokens.lora;
  if (same_values(head.a, embedding.b.transposed()) && same_values(head.b, embedding.a.transposed())) return;
  adapter.warnings.emplace_back(
      "ensure_weight_tying is set, but the LoRAs of the head and of the embedding were trained apart; each "
      "is used as saved");
}

void sort_by_place(Adapter& adapter) {
  std::vector<size_t> order(adapter.targets.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t index) { return adapter.targets[index].place(); });
  const std::vector<LoraTarget> targets = adapter.targets;
  const std::vector<LoraMatrices> matrices = adapter.matrices;
  for (size_t i = 0; i < order.size(); ++i) {
    adapter.targets[i] = targets[order[i]];
    adapter.matrices[i] = matrices[order[i]];
  }
  std::ranges::sort(adapter.modules, {},
                    [](const ModuleChange& change) { return std::pair(change.layer, change.module); });
}

void read_modules(Adapter& adapter, const ModelSpec& spec, Inventory& inventory, const Json& config,
                  const Targeting& targeting, const Ties& ties, ReplacementReader& replacements) {
  bool has_effect = add_fused_experts(adapter, spec, inventory, config, targeting);
  const bool changes_more = adapter.tower || adapter.classifier;
  bool has_lora = !adapter.targets.empty() || changes_more;
  has_effect |= changes_more;
  for (const SavedModule& module : inventory.modules) {
    if (module.is_expert()) check_expert(module, config);
    const ModuleKind other_end = module.kind == ModuleKind::kHead ? ModuleKind::kTokens : ModuleKind::kHead;
    const std::optional<SavedLora> lora = read_lora(
        module, ties.loras && module.is_end() ? &inventory.the(other_end) : nullptr, config, targeting);
    const Replacement replacement = replacements.read(module);
    add_module(adapter, module, lora, replacement);
    if (adapter.runs_alone.empty()) adapter.runs_alone = reason_to_run_alone(module, lora, replacement);
    has_lora |= lora.has_value();
    has_effect |= lora && lora->has_effect;
  }
  sort_by_place(adapter);
  if (!has_lora && adapter.runs_alone.empty()) {
    throw InputError(
        "the adapter would change nothing: it has no LoRA tensors, target_modules selects no module, and no "
        "weight is replaced");
  }
  if (!has_effect && adapter.runs_alone.empty())
    adapter.warnings.emplace_back(
        "the adapter equals the base model: its weights or its lora_alpha are zero");
  if (ties.loras) warn_of_broken_tie(adapter);
}

}  // namespace

Adapter read_adapter(const ModelSpec& spec, std::span<const AdapterFile> files, const AdapterBase& base) {
  SavedAdapter saved = open_saved_adapter(spec, files);
  const Json& config = saved.config;
  const BaseWeights weights(spec, base);
  Adapter adapter{.warnings = within(saved.config_file,
                                     [&] { return check_features(config, saved.ignore_unknown_keys); })};
  const Targeting targeting =
      within(saved.config_file, [&] { return Targeting(config, family_named(spec.family)); });
  read_task(adapter, spec, config, files, saved.tensors);
  const bool headless = adapter.task.kind == TaskKind::kEmbed;
  Inventory inventory =
      within(saved.weights_file, [&] { return take_inventory(spec, saved.tensors, headless); });
  read_tower_loras(adapter, spec, inventory.of_towers, targeting);
  const Ties ties = within(saved.config_file, [&] {
    return select_modules(family_named(spec.family).names, inventory, config, targeting, weights);
  });

  const auto storage = std::make_shared<Storage>(Storage{saved.storage});
  ReplacementReader replacements(inventory, config, ties, weights, spec.vocab, storage->built);
  within(saved.weights_file, [&] {
    adapter.vocab = settle_vocab(inventory, base.max_extra_vocab);
    if (adapter.vocab > spec.vocab && spec.layer_input > 0)
      throw InputError(fmt::format("adding tokens is not supported for this model, whose {} would lack them",
                                   kLayerInputTableName));
    read_modules(adapter, spec, inventory, config, targeting, ties, replacements);
  });
  adapter.storage = storage;
  if (spec.quantization.changes_inputs && config.flag("use_dora"))
    throw InputError(
        "DoRA is not supported on a checkpoint that shifts, smooths or rotates its layers' inputs");

  // PEFT applies such changes at every position, so the context would not be the base's.
  if (!adapter.task.invocation.empty() && (!adapter.modules.empty() || !adapter.norms.empty() ||
                                           !adapter.tokens.empty() || !adapter.positions.empty()))
    throw InputError("aLoRA (alora_invocation_tokens) is supported only with plain LoRAs on linear layers");
  if (!adapter.task.invocation.empty() &&
      std::ranges::count(adapter.targets, Module::kKvUp, &LoraTarget::module) > 0)
    throw InputError(
        "aLoRA (alora_invocation_tokens) on kv_b_proj is not supported: the LoRA would also change the text "
        "before the invocation. Leave kv_b_proj out of target_modules");
  if (const std::string_view task = describe_task(adapter.task); !task.empty()) adapter.runs_alone = task;
  warn_of_names(adapter.warnings, spec, inventory, targeting, headless);
  for (const std::vector<std::string>& more : {replacements.warnings(), saved.warnings})
    adapter.warnings.insert(adapter.warnings.end(), more.begin(), more.end());
  const std::string trained_on = saved.config.text("base_model_name_or_path").value_or("");
  if (!base.name.empty() && !trained_on.empty() && short_name_of(trained_on) != short_name_of(base.name)) {
    adapter.warnings.push_back(fmt::format(
        "the adapter was trained on {}, and the base model is {}", in_quotes(trained_on),
        in_quotes(std::filesystem::path(base.name).is_absolute() ? short_name_of(base.name) : base.name)));
  }
  return adapter;
}

}  // namespace lorafleet::model
