// Reads the YAML file that vLLM's --config names.
#pragma once

#include <string>
#include <vector>

namespace lorafleet::cli::vllm {

inline bool is_yaml_file(const std::string& path) {
  return path.ends_with(".yaml") || path.ends_with(".yml");
}

// The flags that the file stands for. Throws InputError.
std::vector<std::string> arguments_in_yaml(const std::string& path);

}  // namespace lorafleet::cli::vllm
