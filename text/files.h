// The files of a tokenizer and its chat template: those of a folder, those in memory, or one over the other.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "text/json_file.h"

namespace lorafleet::text {

class Files {
 public:
  Files() = default;
  explicit Files(std::filesystem::path folder) : folder_(std::move(folder)) {}

  // Both take the place of the folder's file of that name.
  void put(const std::string& name, std::string content) { given_[name] = std::move(content); }
  void hide(const std::string& name) { given_[name] = std::nullopt; }

  bool has(const std::string& name) const;
  std::string place_of(const std::string& name) const;  // For messages.

  // These throw InputError.
  std::string text(const std::string& name) const;
  JsonNode json(const std::string& name) const { return JsonNode::parse(place_of(name), text(name)); }
  JsonNode json_if_present(const std::string& name) const;

 private:
  std::filesystem::path folder_;  // Empty for none.
  std::map<std::string, std::optional<std::string>> given_;
};

}  // namespace lorafleet::text
