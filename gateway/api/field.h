// Typed, range-checked access to a JSON body. Whatever does not fit throws a 400 that names field and value.
#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/sampling.h"

namespace lorafleet::gateway {

// A null field counts as absent. It shares ownership of the document.
class Field {
 public:
  // `text` must hold a JSON object, nested no deeper than `max_depth`.
  static Field parse_object(std::string_view text, int max_depth);
  static Field of(nlohmann::ordered_json body);

  const std::string& name() const { return name_; }  // Such as "messages[2].content".
  bool present() const;
  bool is_string() const;
  bool is_list() const;
  const Field& required() const;

  // An absent field has no members and no items.
  Field operator[](std::string_view key) const;
  std::vector<std::string> keys() const;
  size_t size(size_t max_items) const;
  Field item(size_t index) const;

  std::optional<bool> flag() const;
  std::optional<int> integer(int min, int max) const;
  std::optional<uint64_t> bits() const;  // Any 64-bit integer, signed or not.
  std::optional<double> number(double min, double max) const;
  std::optional<std::string_view> text(size_t max_bytes = SIZE_MAX) const;
  std::vector<model::Token> tokens(int vocab, size_t max_items = SIZE_MAX) const;

  const nlohmann::ordered_json& json() const;  // Must be present.
  std::string shown() const;                   // As JSON, clipped.

  [[noreturn]] void expected(std::string_view what) const;  // "NAME must be WHAT, not VALUE"
  [[noreturn]] void refuse(std::string_view why) const;     // "NAME WHY"

 private:
  Field(std::shared_ptr<const nlohmann::ordered_json> value, std::string name);

  std::shared_ptr<const nlohmann::ordered_json> value_;
  std::string name_;
};

}  // namespace lorafleet::gateway
