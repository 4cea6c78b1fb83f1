// Follows PEFT's _check_tied_modules and set_additional_trainable_modules.
#include "adapter/peft/selection.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace lorafleet::model {
namespace {

constexpr std::string_view kTokensKey = "trainable_token_indices";

std::vector<int> indices_in(const Json& list) {
  std::vector<int> indices;
  for (const Json& index : list.as_list())
    indices.push_back(static_cast<int>(index.as_integer(0, INT32_MAX - 1)));
  return indices;
}

void mark_tokens(Inventory& inventory, const Json& setting) {
  if (setting.kind() != Json::Kind::kObject) {
    inventory.the(ModuleKind::kTokens).tokens = indices_in(setting);
    return;
  }
  for (const Json& member : setting.as_members()) {
    const ModuleSet named(std::array<std::string_view, 1>{member.key()});
    const auto found = std::ranges::find_if(inventory.modules, [&](const SavedModule& module) {
      return (module.is_end() || module.is_embedding()) &&
             (named.has_whole(module.paths) || named.has_ending(module.paths));
    });
    if (found == inventory.modules.end()) {
      throw InputError(fmt::format("{} names {}, which is neither an embedding nor the head of this model",
                                   kTokensKey, in_quotes(member.key())));
    }
    found->tokens = within(kTokensKey, [&] { return indices_in(member); });
  }
}

void mark_lora_and_copy(SavedModule& module, const Targeting& targeting) {
  // Older versions of PEFT matched any last letters, so that "norm" also saved each input_layernorm.
  const bool has_weight = module.weight.plain != nullptr || module.weight.copy != nullptr;
  module.is_saved = targeting.saved().has_around(module.paths) ||
                    (has_weight && targeting.saved().has_last_letters(module.paths));
  if (module.is_saved || module.kind == ModuleKind::kNorm) return;
  module.has_lora =
      module.kind == ModuleKind::kProjection
          ? targeting.selects_projection(module.is(Module::kLayerInputs) ? -1 : module.layer, module.paths)
          : targeting.selects_outside_layers(module.paths);
}

// Routers and experts are linear layers in transformers 4 but not in 5, where target_modules may pass them
// over. The tensors tell which it was.
void unmark_non_linears(Inventory& inventory) {
  const bool has_routers = std::ranges::any_of(inventory.modules, [](const SavedModule& module) {
    return module.is(Module::kRouter) && (module.a != nullptr || module.b != nullptr);
  });
  for (SavedModule& module : inventory.modules) {
    const bool is_absent =
        module.is_expert() ? !inventory.by_expert : module.is(Module::kRouter) && !has_routers;
    if (!is_absent || !module.has_lora) continue;
    module.has_lora = false;
    inventory.experts_passed_over |= module.is_expert() && inventory.fused.empty();
  }
}

void mark_parameter(const WeightNames& names, SavedModule& module, const Targeting& targeting) {
  if (module.kind != ModuleKind::kProjection || module.is_expert() || module.transposed || module.is_saved)
    return;
  std::vector<std::string> paths = module.paths;
  for (std::string& path : paths) path = loaded_path(names, path) + ".weight";
  if (!targeting.selects_parameter(paths)) return;
  module.has_lora = true;
  module.weight_paths = std::move(paths);
}

}  // namespace

Ties select_modules(const WeightNames& names, Inventory& inventory, const Json& config,
                    const Targeting& targeting, const BaseWeights& base) {
  for (SavedModule& module : inventory.modules) mark_lora_and_copy(module, targeting);
  unmark_non_linears(inventory);
  if (config.is_set("target_parameters")) {
    for (SavedModule& module : inventory.modules) mark_parameter(names, module, targeting);
  }
  if (config.is_set(kTokensKey)) mark_tokens(inventory, config.at(kTokensKey));

  SavedModule& embedding = inventory.the(ModuleKind::kTokens);
  SavedModule& head = inventory.the(ModuleKind::kHead);
  const bool ensured = config.flag("ensure_weight_tying");
  Ties ties;
  if (ensured && targeting.saved().names_an_end() && base.tied_head()) {
    ties.copies = embedding.is_saved = head.is_saved = true;
    embedding.has_lora = head.has_lora = false;
  } else if (ensured && targeting.targets().names_an_end() && !targeting.excludes(embedding.paths) &&
             base.tied_head()) {
    ties.loras = embedding.has_lora = head.has_lora = true;
  }
  if (!embedding.tokens.empty() && base.tied_head()) {
    ties.token_rows = head.tokens.empty() || head.tokens == embedding.tokens;
    if (ties.token_rows) {
      head.tokens = embedding.tokens;
    } else if (ensured) {
      throw InputError(
          fmt::format("ensure_weight_tying is set, but {} gives the embedding and the head different tokens",
                      kTokensKey));
    }
  }
  for (const SavedModule& module : inventory.modules) {
    if (module.tokens.empty() || !(module.is_saved || (module.has_lora && module.is_embedding()))) continue;
    throw InputError(fmt::format("{} and {} both apply to {}, which PEFT does not allow", kTokensKey,
                                 module.is_saved ? "modules_to_save" : "target_modules", module.path()));
  }
  return ties;
}

}  // namespace lorafleet::model
