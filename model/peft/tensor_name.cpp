// Knows PEFT's spelling, a raw state dict's, and what wrappers leave in either.
#include "model/peft/tensor_name.h"

#include <fmt/format.h>

#include <array>

#include "model/formats/json.h"
#include "model/peft/features.h"

namespace lorafleet::model {
namespace {

constexpr std::string_view kPeftPrefix = "base_model.model.";
constexpr size_t kMaxNameBytes = 256;

// Parts of names, and the features that they give away.
constexpr std::array<std::pair<std::string_view, std::string_view>, 11> kUnsupportedParts = {{
    {".lora_magnitude_vector", "DoRA"},
    {".weight_m_wdecomp", "DoRA"},
    {".lora_embedding_", "LoRA on an embedding"},
    {".trainable_tokens_delta", "training single tokens' embeddings (trainable_token_indices)"},
    {".modules_to_save.", "replacing whole modules (modules_to_save)"},
    {".lora_B.bias", "a bias on LoRA's B (lora_bias)"},
    {".bias", "training the base's biases"},
    {".lora_E", "AdaLoRA"},
    {".adapter_layer.", "NeMo's adapter format"},
    {".score.", "a classifier's head"},
    {".classifier.", "a classifier's head"},
}};

void refuse_other_features(std::string_view name) {
  if (name.ends_with(".lora_a") || name.ends_with(".lora_b")) throw InputError(kMlxRefusal);
  for (const auto& [part, feature] : kUnsupportedParts) {
    if (name.find(part) == std::string_view::npos) continue;
    throw InputError(
        fmt::format("{} is not supported yet, and tensor {} is part of it", feature, in_quotes(name)));
  }
}

// Drops what torch.compile, DDP, FSDP, checkpointing and multimodal models put into a path.
std::string without_wrappers(std::string_view path) {
  std::string plain = "." + std::string(path);
  for (const std::string_view part : {"._orig_mod.", ".module.", "._fsdp_wrapped_module.",
                                      "._checkpoint_wrapped_module.", ".language_model."}) {
    for (size_t at = plain.find(part); at != std::string::npos; at = plain.find(part))
      plain.erase(at, part.size() - 1);
  }
  plain.erase(0, 1);
  while (plain.starts_with(kPeftPrefix)) plain.erase(0, kPeftPrefix.size());
  return plain;
}

// The module's path and the role, of a name without its ".weight". A raw state dict has the adapter's name,
// most often "default", after lora_A and lora_B.
std::pair<std::string_view, TensorRole> split_off_role(std::string_view name) {
  for (const std::string_view path : {name, name.substr(0, name.rfind('.'))}) {
    if (path.ends_with(".lora_A")) return {path.substr(0, path.rfind('.')), TensorRole::kLoraA};
    if (path.ends_with(".lora_B")) return {path.substr(0, path.rfind('.')), TensorRole::kLoraB};
  }
  return {name.ends_with(".base_layer") ? name.substr(0, name.rfind('.')) : name, TensorRole::kBaseWeight};
}

}  // namespace

TensorName parse_tensor_name(std::string_view name) {
  refuse_other_features(name);
  if (name.size() > kMaxNameBytes || !name.ends_with(".weight")) {
    throw InputError(fmt::format("tensor {} is not a LoRA matrix", in_quotes(name)));
  }
  auto [path, role] = split_off_role(name.substr(0, name.rfind('.')));
  if (path.starts_with(kPeftPrefix)) path.remove_prefix(kPeftPrefix.size());
  return {role, without_wrappers(path), std::string(path)};
}

}  // namespace lorafleet::model
