// The names of the files in an adapter's folder, on disk or on the hub.
#pragma once

#include <array>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace lorafleet::model {

inline constexpr const char* kAdapterConfigFile = "adapter_config.json";
inline constexpr const char* kAdapterWeightsFile = "adapter_model.safetensors";

// A tokenizer and its chat template, which trainers often save beside an adapter.
inline constexpr std::array<const char*, 6> kTokenizerFiles = {
    "added_tokens.json",       "chat_template.jinja", "chat_template.json",
    "special_tokens_map.json", "tokenizer.json",      "tokenizer_config.json"};

// The names, sorted, of the files in `folder` that make up the adapter's content. Throws NotFoundError for a
// missing folder, and InputError for one that holds no adapter, or one in a form that is not supported.
std::vector<std::string> adapter_file_names(const std::filesystem::path& folder);

// For a `place` that lacks the config or the weights: throws InputError, naming the format that it has
// instead.
[[noreturn]] void refuse_other_adapter_format(std::string_view place,
                                              const std::function<bool(const std::string&)>& has_file);

}  // namespace lorafleet::model
