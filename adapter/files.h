// The names of the files in an adapter's folder, on disk or on the hub.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <set>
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
inline constexpr const char* kGgufAdapterFile = "adapter.gguf";      // Whatever it was called.
// Ours: it holds "concatenated" for a NeMo adapter that was added so. Being content, it changes the digest.
inline constexpr const char* kQkvLayoutFile = "qkv_layout";
inline constexpr const char* kGenerationConfigFile = "generation_config.json";

// Ours: with it, unknown keys of adapter_config.json get a warning and no refusal.
inline constexpr const char* kUnknownKeysFile = "ignore_unknown_keys";
// transformers saves the template for requests with tools in a folder. An adapter's content has no folders.
inline constexpr const char* kToolTemplatePath = "additional_chat_templates/tool_use.jinja";
inline constexpr const char* kToolTemplateFile = "tool_use.jinja";

// The same goes for sentence-transformers' pooling.
inline constexpr const char* kPoolingFolderPath = "1_Pooling/config.json";
inline constexpr const char* kPoolingFile = "pooling_config.json";

// Each file that lies in a folder, and its name in the content.
inline constexpr std::array<std::pair<const char*, const char*>, 2> kNestedFiles = {
    {{kToolTemplatePath, kToolTemplateFile}, {kPoolingFolderPath, kPoolingFile}}};

// A classifier's labels, and how an embedding is made.
inline constexpr const char* kLabelsFile = "config.json";
inline constexpr std::array<const char*, 5> kTaskFiles = {
    kLabelsFile, kPoolingFolderPath, kPoolingFile, "config_sentence_transformers.json", "modules.json"};

// A tokenizer and its chat template, which trainers often save beside an adapter.
inline constexpr std::array<const char*, 7> kTokenizerFiles = {
    kToolTemplatePath,         "added_tokens.json", "chat_template.jinja",  "chat_template.json",
    "special_tokens_map.json", "tokenizer.json",    "tokenizer_config.json"};

enum class AdapterFormat : uint8_t { kPeft, kPeftTorch, kMlx, kNemo, kNemoExport, kGguf };

struct FormatFiles {
  AdapterFormat format;
  const char* weights;
  const char* config;
};

// If a place has the weights of several, the first wins, as safetensors does in PEFT.
inline constexpr std::array<FormatFiles, 6> kFormats = {{
    {AdapterFormat::kPeft, kAdapterWeightsFile, kAdapterConfigFile},
    {AdapterFormat::kPeftTorch, kTorchWeightsFile, kAdapterConfigFile},
    {AdapterFormat::kMlx, kMlxWeightsFile, kAdapterConfigFile},
    {AdapterFormat::kNemo, kNemoWeightsFile, kNemoConfigFile},
    {AdapterFormat::kNemoExport, kNemoExportFile, kNemoExportFile},
    {AdapterFormat::kGguf, kGgufAdapterFile, kGgufAdapterFile},
}};

const FormatFiles& files_of(AdapterFormat format);

using HasFile = std::function<bool(const std::string&)>;

// These two are inline because the SDK uses them without the rest of this folder.
inline const FormatFiles* find_format(const HasFile& has_file) {
  const auto* found = std::ranges::find_if(kFormats, has_file, &FormatFiles::weights);
  return found != kFormats.end() ? found : nullptr;
}

// The sorted names of those of the format's files that are there, but for the tensors of kNemoExport.
inline std::vector<std::string> files_at_hand(const FormatFiles& format, const HasFile& has_file) {
  std::set<std::string> names = {format.weights, format.config, kGenerationConfigFile, kUnknownKeysFile};
  names.insert(kTokenizerFiles.begin(), kTokenizerFiles.end());
  names.insert(kTaskFiles.begin(), kTaskFiles.end());
  if (format.format == AdapterFormat::kNemo || format.format == AdapterFormat::kNemoExport)
    names.insert(kQkvLayoutFile);
  std::erase_if(names, std::not_fn(has_file));
  if (names.contains(kPoolingFolderPath)) names.erase(kPoolingFile);
  return {names.begin(), names.end()};
}

std::optional<AdapterFormat> adapter_format(const HasFile& has_file);

// files_at_hand(), if they make a whole adapter. Throws InputError, saying what `place` lacks or holds
// instead.
std::vector<std::string> adapter_content(std::string_view place, const HasFile& has_file);

// Whether it has an adapter's weights, even in a form that is refused.
bool has_adapter_weights(const HasFile& has_file);

}  // namespace lorafleet::model
