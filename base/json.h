// The reader of JSON files: bounded, in file order, with errors that name the key and the value.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/error.h"

namespace lorafleet {

class Json {
 public:
  enum class Kind : uint8_t { kNull, kBool, kInteger, kReal, kText, kList, kObject };

  static constexpr size_t kUsualMaxValues = 2'000'000;  // A safetensors header has about 8 for each tensor.

  // As in Python, a repeated key keeps its first place and its last value.
  static Json parse_any(std::string_view text, size_t max_values = kUsualMaxValues);
  // The text must hold an object.
  static Json parse(std::span<const std::byte> text);

  Kind kind() const { return kind_; }
  // This value's key in its object. A list's items have the list's key.
  const std::string& key() const { return key_; }
  bool is_set() const;        // Neither null, false nor empty.
  std::string shown() const;  // Short, for a message.

  // These throw InputError for a value of another kind or out of range.
  bool as_bool() const;
  int64_t as_integer(int64_t min, int64_t max) const;  // 8.0 is one.
  double as_number() const;
  const std::string& as_text() const;
  std::span<const Json> as_list() const;
  std::span<const Json> as_members() const;
  std::span<const Json> as_one_or_list() const;  // A lone value is a list of itself.

  // ---- An object's members.
  const Json* find(std::string_view key) const;  // nullptr if absent.
  const Json* get(std::string_view key) const;   // nullptr if absent or null.
  const Json& at(std::string_view key) const;    // Throws InputError if absent or null.
  bool is_set(std::string_view key) const;
  bool flag(std::string_view key, bool if_absent = false) const;  // Null is false.
  std::optional<double> number(std::string_view key) const;
  std::optional<std::string> text(std::string_view key) const;

  void set(Json member);  // In place of any with its key.
  void erase(std::string_view key);

  [[noreturn]] void refuse(std::string_view expected) const;  // "KEY must be EXPECTED, not VALUE"

 private:
  friend class JsonBuilder;

  Kind kind_ = Kind::kNull;
  std::string key_;
  std::variant<bool, int64_t, double, std::string> scalar_;
  std::vector<Json> children_;
};

// In quotes, on one line and cut short if long: for showing text that came from a file.
std::string in_quotes(std::string_view text);

// Runs `read`, putting `place` (a file, or a part of one) in front of any InputError.
template <class Read>
auto within(std::string_view place, const Read& read) {
  try {
    return read();
  } catch (const InputError& error) {
    throw InputError(std::string(place) + ": " + error.what());
  }
}

}  // namespace lorafleet
