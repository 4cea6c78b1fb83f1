// Names are looked up rather than tried in turn: a config may list thousands of experts.
#include "model/quantization/layer_rules.h"

#include <fmt/format.h>

#include <algorithm>

namespace lorafleet::model {

void LayerRules::add_path(const std::string& path, const Storage& storage) { paths_[path] = storage; }

void LayerRules::add_name(const std::string& name, const Storage& storage) { names_[name] = storage; }

void LayerRules::add_pattern(std::string_view key, std::string_view pattern, const Storage& storage) {
  patterns_.emplace_back(Pattern(key, fmt::format("(?:{}).*", pattern), make_pattern_budget()), storage);
}

void LayerRules::add_either(std::string_view key, const std::string& text, const Storage& storage) {
  if (text.find_first_of("*+?^$|([\\") == std::string::npos) return add_name(text, storage);
  // "*.mlp.gate" is a glob, and no regular expression.
  const std::string_view pattern = std::string_view(text).substr(text.starts_with('*') ? 1 : 0);
  add_pattern(key, pattern.starts_with(".*") ? std::string(pattern) : fmt::format(".*(?:{})", pattern),
              storage);
}

void LayerRules::add_all(const Json* value) {
  if (value == nullptr) return;
  if (value->kind() == Json::Kind::kList) {
    for (const Json& item : value->as_list()) add_all(&item);
    return;
  }
  const std::string& text = value->as_text();
  if (text.find('{') != std::string::npos) return add_either(value->key(), text);
  for (size_t start = 0; start < text.size();) {
    const size_t end = std::min(text.find(',', start), text.size());
    add_either(value->key(), text.substr(start, end - start));
    start = text.find_first_not_of(", ", end);
  }
}

const Storage* LayerRules::find(std::string_view path) const {
  if (const auto found = paths_.find(path); found != paths_.end()) return &found->second;
  const auto component_end = [&](size_t from) { return std::min(path.find('.', from), path.size()); };
  const Storage* best = nullptr;
  size_t longest = 0;
  for (size_t start = 0; start < path.size() && !names_.empty(); start = component_end(start) + 1) {
    for (size_t end = start; end < path.size();) {
      end = component_end(end + 1);
      const auto found = names_.find(path.substr(start, end - start));
      if (found == names_.end() || end - start <= longest) continue;
      best = &found->second;
      longest = end - start;
    }
  }
  if (best != nullptr) return best;
  for (const auto& [pattern, storage] : patterns_) {
    if (pattern.matches_all(path)) return &storage;
  }
  return nullptr;
}

}  // namespace lorafleet::model
