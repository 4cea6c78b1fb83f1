// Checks a JSON body's fields.
#include "gateway/api/field.h"

#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "gateway/api/error.h"
#include "gateway/api/json_body.h"
#include "gateway/api/json_text.h"

namespace lorafleet::gateway {
namespace {

using Json = nlohmann::ordered_json;

// 5.0 counts, as it does for clients whose language has one number type.
bool is_integer_within(const Json& value, int min, int max) {
  if (!value.is_number()) return false;
  const auto number = value.get<double>();
  return number >= min && number <= max && number == std::floor(number);
}

}  // namespace

Field::Field(std::shared_ptr<const Json> value, std::string name)
    : value_(std::move(value)), name_(std::move(name)) {}

Field Field::parse_object(std::string_view text, int max_depth) {
  const auto document = std::make_shared<const Json>(parse_json_body(text, max_depth));
  Field body(document, "");
  if (!document->is_object()) throw ApiError(400, "the body must be a JSON object, not " + body.shown());
  return body;
}

Field Field::of(Json body) { return {std::make_shared<const Json>(std::move(body)), ""}; }

bool Field::present() const { return value_ && !value_->is_null(); }
bool Field::is_string() const { return value_ && value_->is_string(); }
bool Field::is_list() const { return value_ && value_->is_array(); }

const Field& Field::required() const {
  if (!present()) refuse("is required");
  return *this;
}

Field Field::operator[](std::string_view key) const {
  std::string name = name_.empty() ? clipped(key) : name_ + "." + clipped(key);
  if (!present()) return {nullptr, std::move(name)};
  if (!value_->is_object()) expected("an object");
  const auto member = value_->find(std::string(key));
  if (member == value_->end()) return {nullptr, std::move(name)};
  return {{value_, &*member}, std::move(name)};
}

std::vector<std::string> Field::keys() const {
  if (!present()) return {};
  if (!value_->is_object()) expected("an object");
  std::vector<std::string> keys;
  for (auto member = value_->begin(); member != value_->end(); ++member) keys.push_back(member.key());
  return keys;
}

size_t Field::size(size_t max_items) const {
  if (!present()) return 0;
  if (!is_list()) expected("a list");
  if (value_->size() > max_items) {
    refuse(fmt::format("has {} items, over the limit of {}", value_->size(), max_items));
  }
  return value_->size();
}

Field Field::item(size_t index) const {
  return {{value_, &value_->at(index)}, fmt::format("{}[{}]", name_, index)};
}

std::optional<bool> Field::flag() const {
  if (!present()) return std::nullopt;
  if (!value_->is_boolean()) expected("true or false");
  return value_->get<bool>();
}

std::optional<int> Field::integer(int min, int max) const {
  if (!present()) return std::nullopt;
  if (!is_integer_within(*value_, min, max)) expected(fmt::format("an integer from {} to {}", min, max));
  return value_->get<int>();
}

std::optional<uint64_t> Field::bits() const {
  if (!present()) return std::nullopt;
  if (!value_->is_number_integer()) expected("a 64-bit integer");
  return value_->get<uint64_t>();
}

std::optional<double> Field::number(double min, double max) const {
  if (!present()) return std::nullopt;
  if (!value_->is_number() || value_->get<double>() < min || value_->get<double>() > max) {
    expected(fmt::format("a number from {} to {}", min, max));
  }
  return value_->get<double>();
}

std::optional<std::string_view> Field::text(size_t max_bytes) const {
  if (!present()) return std::nullopt;
  if (!is_string()) expected("a string");
  const auto& text = value_->get_ref<const std::string&>();
  if (text.size() > max_bytes)
    refuse(fmt::format("has {} bytes, over the limit of {}", text.size(), max_bytes));
  return text;
}

std::vector<model::Token> Field::tokens(int vocab, size_t max_items) const {
  std::vector<model::Token> tokens(size(max_items));
  for (size_t i = 0; i < tokens.size(); ++i) {
    const Json& value = (*value_)[i];
    if (!is_integer_within(value, 0, vocab - 1)) {
      item(i).expected(fmt::format("a token id within the vocabulary, from 0 to {}", vocab - 1));
    }
    tokens[i] = value.get<model::Token>();
  }
  return tokens;
}

const Json& Field::json() const { return *required().value_; }

std::string Field::shown() const { return value_ ? clipped(value_->dump()) : "null"; }

void Field::expected(std::string_view what) const {
  refuse(fmt::format("must be {}, not {}", what, shown()));
}

void Field::refuse(std::string_view why) const {
  throw ApiError(400, fmt::format("{} {}", name_, why), name_);
}

}  // namespace lorafleet::gateway
