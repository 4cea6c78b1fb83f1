// The names of the files in an adapter's folder, on disk or on the hub.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lorafleet::model {

inline constexpr const char* kAdapterConfigFile = "adapter_config.json";
inline constexpr const char* kAdapterWeightsFile = "adapter_model.safetensors";
inline constexpr const char* kTorchWeightsFile = "adapter_model.bin";
inline constexpr const char* kMlxWeightsFile = "adapters.safetensors";
inline constexpr const char* kNemoConfigFile = "model_config.yaml";
inline constexpr const char* kNemoWeightsFile = "model_weights.ckpt";
inline constexpr const char* kNemoExportFile = "lora_weights.json";  // Its tensors have a file each.
// Ours: it holds "concatenated" for a NeMo adapter that was added so. Being content, it changes the digest.
inline constexpr const char* kQkvLayoutFile = "qkv_layout";
inline constexpr const char* kGenerationConfigFile = "generation_config.json";

// A tokenizer and its chat template, which trainers often save beside an adapter.
inline constexpr std::array<const char*, 6> kTokenizerFiles = {
    "added_tokens.json",       "chat_template.jinja", "chat_template.json",
    "special_tokens_map.json", "tokenizer.json",      "tokenizer_config.json"};

enum class AdapterFormat : uint8_t { kPeft, kPeftTorch, kMlx, kNemo, kNemoExport };

struct FormatFiles {
  AdapterFormat format;
  const char* weights;
  const char* config;
};

const FormatFiles& files_of(AdapterFormat format);

using HasFile = std::function<bool(const std::string&)>;

// By the weights' file. If there are several, the first of the enum wins, as safetensors does in PEFT.
std::optional<AdapterFormat> adapter_format(const HasFile& has_file);

// The names, sorted, of the files at `place` that make up an adapter's content, but for the tensors of
// kNemoExport. Throws InputError, saying what the place lacks or holds instead.
std::vector<std::string> adapter_content(std::string_view place, const HasFile& has_file);

// Whether it has weights of an adapter, be they in a form that is refused.
bool has_adapter_weights(const HasFile& has_file);

}  // namespace lorafleet::model
