// Reads settings from LORAFLEET_* variables. Those that name no setting belong to someone else, and are left
// alone.
#include <algorithm>
#include <cctype>

#include "config/sources.h"
#include "config/values.h"

namespace lorafleet::config {
namespace {

std::string variable_name(std::string_view name) {
  std::string variable(kVariablePrefix);
  for (const char letter : name) variable += letter == '-' ? '_' : static_cast<char>(std::toupper(letter));
  return variable;
}

bool counts_as_unset(const Setting& setting, std::string_view value) {
  // An empty key is more likely a secret that failed to arrive than a wish to serve with none.
  if (value.empty()) return setting.name != "api-key";
  // Kubernetes gives every pod LORAFLEET_PORT=tcp://IP:PORT if there is a Service named lorafleet.
  return setting.name.ends_with("port") && value.starts_with("tcp://");
}

// A list's values lie between commas or newlines, unless it is JSON.
std::vector<std::string> split_values(const Setting& setting, std::string_view text) {
  if (setting.binding.kind != ValueKind::kList || text.starts_with('{') || text.starts_with('[')) {
    return {std::string(text)};
  }
  std::vector<std::string> values;
  while (!text.empty()) {
    const size_t end = std::min(text.find_first_of(",\n"), text.size());
    if (const auto value = trim(text.substr(0, end)); !value.empty()) values.emplace_back(value);
    text.remove_prefix(std::min(end + 1, text.size()));
  }
  return values;
}

}  // namespace

Source read_variables(const Table& table, Command command, const Environment& environment) {
  Source source;
  for (const Setting& setting : table) {
    if (!setting.group.includes(command)) continue;
    for (const std::string_view name : {setting.vllm_switch, setting.alias, setting.name}) {
      const auto variable = environment.find(variable_name(name));
      if (name.empty() || variable == environment.end()) continue;
      const std::string_view text = trim(variable->second);
      if (counts_as_unset(setting, text)) continue;
      for (const std::string& value : split_values(setting, text)) {
        source[setting.name].push_back({value, variable->first});
      }
    }
  }
  return source;
}

}  // namespace lorafleet::config
