// The names of the files in an adapter's folder, on disk or on the hub.
#pragma once

#include <array>
#include <functional>
#include <string>
#include <string_view>

namespace lorafleet::model {

inline constexpr const char* kAdapterConfigFile = "adapter_config.json";
inline constexpr const char* kAdapterWeightsFile = "adapter_model.safetensors";

// A tokenizer and its chat template, which trainers often save beside an adapter.
inline constexpr std::array<const char*, 6> kTokenizerFiles = {
    "added_tokens.json",       "chat_template.jinja", "chat_template.json",
    "special_tokens_map.json", "tokenizer.json",      "tokenizer_config.json"};

// For a `place` that lacks the config or the weights: throws InputError, naming the format that it has
// instead.
[[noreturn]] void refuse_other_adapter_format(std::string_view place,
                                              const std::function<bool(const std::string&)>& has_file);

}  // namespace lorafleet::model
