// Knows PEFT's spelling, a raw state dict's, and what wrappers leave in either.
#include "adapter/peft/tensor_name.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <vector>

#include "base/json.h"
#include "model/family.h"

namespace lorafleet::model {
namespace {

using namespace std::string_view_literals;
using Parts = std::vector<std::string_view>;

constexpr std::string_view kPeftPrefix = "base_model.model.";
constexpr size_t kMaxNameBytes = 256;

// Parts of names, and the features that they give away.
constexpr std::array<std::pair<std::string_view, std::string_view>, 7> kUnsupportedParts = {{
    {"lora_E", "AdaLoRA"},
    {"lora_diag", "KaSA"},
    {"lora_arrow", "Arrow routing"},
    {"ia3_l", "IA3"},
    {"score", "a classifier's head with a LoRA or a bias, or without task_type SEQ_CLS,"},
    {"classifier", "a classifier's head"},
    {"v_head", "a value head"},
}};

// What torch.compile, DDP, FSDP, checkpointing and multimodal models put into a path.
constexpr std::array kWrappers = {
    "_orig_mod"sv,      "module"sv,    "_fsdp_wrapped_module"sv, "_checkpoint_wrapped_module"sv,
    "language_model"sv, "text_model"sv};

// MARKER[.ADAPTER][.LAST], where only a raw state dict has the adapter's name, most often "default".
struct Spelling {
  std::string_view marker;
  std::string_view last;
  TensorRole role;
};

constexpr std::array<Spelling, 9> kSpellings = {{
    {"lora_A", "weight", TensorRole::kLoraA},
    {"lora_B", "weight", TensorRole::kLoraB},
    {"lora_B", "bias", TensorRole::kLoraBias},
    {"lora_embedding_A", "", TensorRole::kEmbeddingA},
    {"lora_embedding_B", "", TensorRole::kEmbeddingB},
    {"lora_magnitude_vector", "weight", TensorRole::kMagnitude},
    {"lora_magnitude_vector", "", TensorRole::kMagnitude},
    {"weight_m_wdecomp", "weight", TensorRole::kMagnitude},
    {"trainable_tokens_delta", "", TensorRole::kTokenRows},
}};

Parts split_at_dots(std::string_view name) {
  Parts parts;
  for (size_t dot = name.find('.'); dot != std::string_view::npos; dot = name.find('.')) {
    parts.push_back(name.substr(0, dot));
    name.remove_prefix(dot + 1);
  }
  parts.push_back(name);
  return parts;
}

Parts without_wrappers(Parts parts) {
  std::erase_if(parts, [](std::string_view part) { return std::ranges::count(kWrappers, part) > 0; });
  return parts;
}

void refuse_other_features(std::string_view name, const Parts& parts) {
  for (const auto& [part, feature] : kUnsupportedParts) {
    if (std::ranges::count(parts, part) == 0) continue;
    throw InputError(
        fmt::format("{} is not supported, and tensor {} is part of it", feature, in_quotes(name)));
  }
}

// Cuts the role off the end of `parts`.
std::optional<TensorRole> take_role(Parts& parts) {
  for (const auto& [marker, last, role] : kSpellings) {
    const auto found = std::ranges::find(parts, marker);
    if (found == parts.end()) continue;
    const Parts rest = without_wrappers({found + 1, parts.end()});
    if (last.empty() ? rest.size() > 1 : rest.empty() || rest.size() > 2 || rest.back() != last) continue;
    parts.erase(found, parts.end());
    return role;
  }
  const std::string_view last = parts.back();
  parts.pop_back();
  if (last == "weight") return TensorRole::kWeight;
  if (last == "bias") return TensorRole::kBias;
  return std::nullopt;
}

// Cuts out what PEFT's own wrappers add. A copy of a whole block has that in the middle of its paths.
Holder take_holder(Parts& parts) {
  if (const auto copy = std::ranges::find(parts, "modules_to_save"); copy != parts.end()) {
    parts.erase(copy, copy + 1 == parts.end() ? copy + 1 : copy + 2);  // With the adapter's name.
    return Holder::kCopy;
  }
  const size_t wrappers = std::erase_if(parts, [](std::string_view part) {
    return part == "base_layer" || part == "original_module" || part == "token_adapter";
  });
  return wrappers > 0 ? Holder::kWrapped : Holder::kModule;
}

}  // namespace

bool is_for_tower(std::string_view name) {
  std::string path = fmt::to_string(fmt::join(without_wrappers(split_at_dots(name)), "."));
  while (path.starts_with(kPeftPrefix)) path.erase(0, kPeftPrefix.size());
  return is_in_tower(path);
}

TensorName parse_tensor_name(std::string_view name) {
  if (name.size() > kMaxNameBytes)
    throw InputError(fmt::format("tensor {} has too long a name", in_quotes(name)));
  Parts parts = split_at_dots(name.starts_with(kPeftPrefix) ? name.substr(kPeftPrefix.size()) : name);
  refuse_other_features(name, parts);
  const std::optional<TensorRole> role = take_role(parts);
  if (!role) {
    throw InputError(fmt::format("tensor {} is neither part of a LoRA nor a weight or bias of the base model",
                                 in_quotes(name)));
  }
  const Holder holder = take_holder(parts);
  std::string path = fmt::to_string(fmt::join(without_wrappers(parts), "."));
  while (path.starts_with(kPeftPrefix)) path.erase(0, kPeftPrefix.size());
  // A multimodal model of old held a whole causal model as its language_model.
  if (path.starts_with("model.model.") && std::ranges::count(parts, "language_model") > 0)
    path.erase(0, path.find('.') + 1);
  return {*role, holder, std::move(path), fmt::to_string(fmt::join(parts, "."))};
}

}  // namespace lorafleet::model
