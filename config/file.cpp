// Settings from a TOML file.
#include <fmt/format.h>
#include <toml++/toml.h>

#include <algorithm>
#include <cerrno>
#include <sstream>

#include "base/error.h"
#include "base/strings/suggest.h"
#include "config/sources.h"
#include "config/text_file.h"
#include "config/values.h"

namespace lorafleet::config {
namespace {

toml::table parse(const std::filesystem::path& path) {
  try {
    return toml::parse(read_settings_file(path, "the config file"));
  } catch (const toml::parse_error& error) {
    throw InputError(fmt::format("{}, line {}, is not valid TOML: {}", path.string(),
                                 error.source().begin.line, error.description()));
  }
}

std::string to_json(const toml::table& table) {
  std::ostringstream json;
  json << toml::json_formatter(table);
  return json.str();
}

std::string scalar_text(const toml::node& node, ValueKind kind) {
  if (const auto* text = node.as_string()) return text->get();
  const bool is_truth = kind == ValueKind::kSwitch || kind == ValueKind::kOnOff;
  if (const auto* number = node.as_integer(); number && (kind == ValueKind::kNumber || is_truth)) {
    return std::to_string(number->get());
  }
  if (kind == ValueKind::kNumber) {
    if (const auto* number = node.as_floating_point()) return fmt::format("{}", number->get());
    throw InputError("needs one number");
  }
  if (is_truth) {
    if (const auto* truth = node.as_boolean()) return truth->get() ? "true" : "false";
    throw InputError("needs true or false");
  }
  // Turning a number back into text would make revision 1.10 into 1.1.
  throw InputError("needs a string in quotes");
}

// NAME = "PATH" and NAME = {path = "PATH", ...} pairs, in the file's order.
std::vector<std::string> adapter_texts(const toml::table& table) {
  std::map<toml::source_position, std::string> by_position;
  for (const auto& [name, value] : table) {
    toml::table fields =
        value.is_table() ? *value.as_table() : toml::table{{"path", scalar_text(value, ValueKind::kText)}};
    if (!fields.insert("name", std::string(name.str())).second) {
      throw InputError(fmt::format("gives '{}' a second name", name.str()));
    }
    by_position[value.source().begin] = to_json(fields);
  }
  std::vector<std::string> texts;
  texts.reserve(by_position.size());
  for (const auto& [position, text] : by_position) texts.push_back(text);
  return texts;
}

std::vector<std::string> value_texts(const Setting& setting, const toml::node& node) {
  const ValueKind kind = setting.binding.kind;
  const bool names_adapters = setting.name == "adapter";
  if (const toml::table* table = node.as_table(); table && names_adapters) {
    return table->contains("name") && table->contains("path") ? std::vector{to_json(*table)}
                                                              : adapter_texts(*table);
  }
  if (kind != ValueKind::kList || !node.is_array()) return {scalar_text(node, kind)};
  std::vector<std::string> texts;
  for (const toml::node& element : *node.as_array()) {
    texts.push_back(names_adapters && element.is_table() ? to_json(*element.as_table())
                                                         : scalar_text(element, kind));
  }
  return texts;
}

const Setting& setting_for(const Table& table, std::string name, const toml::node& node) {
  std::ranges::replace(name, '_', '-');
  const Setting* setting = find_setting(table, name);
  if (node.is_table() && (setting == nullptr || setting->name != "adapter")) {
    throw InputError("is a section, but the settings of all roles lie at the top of the file");
  }
  if (setting == nullptr) {
    std::vector<std::string_view> names(table.size());
    std::ranges::transform(table, names.begin(), &Setting::name);
    throw InputError("is not a setting" + did_you_mean(name, names));
  }
  if (setting->name == "config") throw InputError("cannot be set in a config file");
  return *setting;
}

}  // namespace

Source read_file(const Table& table, Command command, const std::filesystem::path& path) {
  const toml::table file = parse(path);
  Source source;
  for (const auto& [key, node] : file) {
    const std::string origin =
        fmt::format("{}, line {}: '{}'", path.string(), node.source().begin.line, key.str());
    try {
      const Setting& setting = setting_for(table, std::string(key.str()), node);
      if (!setting.group.includes(command)) continue;
      if (source.contains(setting.name) && setting.binding.kind != ValueKind::kList) {
        throw InputError("is also set under another spelling");
      }
      for (const std::string& text : value_texts(setting, node))
        source[setting.name].push_back({text, origin});
    } catch (const InputError& error) {
      throw InputError(fmt::format("{} {}", origin, error.what()));
    }
  }
  return source;
}

}  // namespace lorafleet::config
