// The names and patterns by which a config picks out linear layers.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/json.h"
#include "model/quantization/pattern.h"
#include "model/quantization/storage.h"

namespace lorafleet::model {

// For one thread.
class LayerRules {
 public:
  void add_path(const std::string& path, const Storage& storage = {});
  // For every path that has `name` as a run of whole components: "mlp.gate" is not in "mlp.gate_proj".
  void add_name(const std::string& name, const Storage& storage = {});
  // For every path whose start matches Python's regular expression. `key` is the setting's, for messages.
  void add_pattern(std::string_view key, std::string_view pattern, const Storage& storage = {});
  // A name, unless `text` has the marks of a pattern. That may then match anywhere in the path.
  void add_either(std::string_view key, const std::string& text, const Storage& storage = {});
  // Each text in `value`: a text with commas between them, or lists to any depth. It may be null.
  void add_all(const Json* value);

  bool empty() const { return paths_.empty() && names_.empty() && patterns_.empty(); }
  // That of the path, or of the longest name, or of the first pattern. Null if nothing matches.
  const Storage* find(std::string_view path) const;

 private:
  std::map<std::string, Storage, std::less<>> paths_;
  std::map<std::string, Storage, std::less<>> names_;
  std::vector<std::pair<Pattern, Storage>> patterns_;
};

}  // namespace lorafleet::model
