// Reads a tokenizer's files, with errors that name the file and the field.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

namespace lorafleet::text {

// Throws NotFoundError, or InputError if the file is unreadable or not UTF-8.
std::string read_text_file(const std::filesystem::path& path);

// A place in a JSON file, which may hold nothing. It keeps the file's content alive. Reading it as the wrong
// type throws InputError.
class JsonNode {
 public:
  // `place` names the file in messages.
  static JsonNode parse(const std::string& place, std::string_view text);
  static JsonNode absent(const std::string& place);

  // Null counts as absent, and so do the members of what is absent.
  bool present() const;
  bool has(std::string_view key) const;
  bool is_string() const { return is(Json::Kind::kText); }
  bool is_array() const { return is(Json::Kind::kList); }
  bool is_object() const { return is(Json::Kind::kObject); }

  JsonNode operator[](std::string_view key) const;
  // Both are empty for what is absent. Members come sorted by key.
  std::vector<JsonNode> elements() const;
  std::vector<JsonNode> members() const;
  // The name under which a member was found.
  std::string_view key() const { return key_; }

  const std::string& string() const;
  std::string string_or(std::string_view fallback) const;
  bool flag_or(bool fallback) const;
  double number() const;
  std::string scalar_text() const;  // Empty for an array or an object.
  // An integer from 0 to a bound that keeps tables indexed by token id small.
  int32_t index() const;

  // Throws InputError: "FILE: FIELD: problem".
  [[noreturn]] void fail(std::string_view problem) const;
  // Refuses this string's value as not supported.
  [[noreturn]] void refuse(std::string_view what) const;

 private:
  struct File;

  JsonNode(std::shared_ptr<const File> file, const Json* value, std::string key)
      : file_(std::move(file)), value_(value), key_(std::move(key)) {}
  bool is(Json::Kind kind) const { return value_ != nullptr && value_->kind() == kind; }
  [[noreturn]] void fail_type(std::string_view expected) const;

  std::shared_ptr<const File> file_;
  const Json* value_;  // Within file_, or nullptr.
  std::string key_;    // An element has the key of its array.
};

// The steps of a pipeline stage, with any nesting of {"type": "Sequence", `list_key`: [...]} undone.
std::vector<JsonNode> flatten_sequence(const JsonNode& stage, std::string_view list_key);

}  // namespace lorafleet::text
