// A key is a flag. A switch is true or false, a list gives several values, and a map gives JSON.
#include "cli/vllm/config_file.h"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/strings/utf8.h"
#include "base/yaml.h"
#include "config/text_file.h"

namespace lorafleet::cli::vllm {
namespace {

std::string argument_of(const YAML::Node& value) {
  return value.IsScalar() ? value.Scalar() : json_from_yaml(value).dump();
}

}  // namespace

std::vector<std::string> arguments_in_yaml(const std::string& path) try {
  const std::string bytes = config::read_settings_file(path, "the config file");
  const YAML::Node file = YAML::Load(std::string(as_text(bytes, path)));
  if (!file.IsMap())
    throw InputError(fmt::format("{} must have a flag and its value on each line, such as port: 8000", path));
  std::vector<std::string> arguments;
  for (const auto& member : file) {
    const std::string& name = member.first.Scalar();
    const YAML::Node& value = member.second;
    if (name == "config") throw InputError(fmt::format("{} cannot name another config file", path));
    bool is_on = true;
    const bool is_switch = value.Tag() == "?" && YAML::convert<bool>::decode(value, is_on);
    // Of the switches that are on by default, only this one has an effect here.
    if (!is_on && name.ends_with("caching")) arguments.emplace_back("--no-enable-prefix-caching");
    if (!is_on || value.IsNull()) continue;
    arguments.push_back("--" + name);
    if (value.IsSequence() && !name.ends_with("origins")) {
      for (const YAML::Node& item : value) arguments.push_back(argument_of(item));
    } else if (!is_switch) {
      arguments.push_back(argument_of(value));
    }
  }
  return arguments;
} catch (const YAML::Exception& error) {
  throw InputError(fmt::format("{}, line {}, is not valid YAML", path, error.mark.line + 1));
}

}  // namespace lorafleet::cli::vllm
