// Builds Json values from nlohmann's parser events. Its own ordered objects take quadratic time to fill.
#include "base/json.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "base/signature.h"
#include "base/strings/utf8.h"

namespace lorafleet {
namespace {

constexpr size_t kMaxDepth = 64;
constexpr size_t kMaxKeyBytes = 4096;
constexpr size_t kMaxShownBytes = 160;
constexpr size_t kMaxShownItems = 6;

}  // namespace

class JsonBuilder {
 public:
  explicit JsonBuilder(size_t max_values) : max_values_(max_values) {}

  bool null() { return add(Json::Kind::kNull); }
  bool boolean(bool value) { return add(Json::Kind::kBool, value); }
  bool number_integer(int64_t value) { return add(Json::Kind::kInteger, value); }
  bool number_unsigned(uint64_t value) {
    if (value > std::numeric_limits<int64_t>::max())
      return add(Json::Kind::kReal, static_cast<double>(value));
    return number_integer(static_cast<int64_t>(value));
  }
  bool number_float(double value, const std::string& /*text*/) { return add(Json::Kind::kReal, value); }
  bool string(std::string& value) { return add(Json::Kind::kText, std::move(value)); }
  static bool binary(nlohmann::json::binary_t& /*value*/) { return false; }
  bool start_array(size_t /*size*/) { return open(Json::Kind::kList); }
  bool start_object(size_t /*size*/) { return open(Json::Kind::kObject); }
  bool end_array() { return close(); }
  bool end_object() {
    merge_repeated_keys(open_.back().children_);
    return close();
  }
  bool key(std::string& key) {
    if (key.size() > kMaxKeyBytes) throw InputError(fmt::format("the key {} is too long", in_quotes(key)));
    key_ = std::move(key);
    return true;
  }

  // Keeps the place and the reason, without the library's error number and its echo of the file's bytes.
  static bool parse_error(size_t /*position*/, const std::string& /*token*/, const std::exception& error) {
    std::string_view reason = error.what();
    reason.remove_prefix(reason.find(' ') + 1);
    throw InputError(fmt::format("not valid JSON: {}",
                                 reason.substr(0, std::min(reason.find("; last read"), size_t{300}))));
  }

  Json take() { return std::move(root_); }

 private:
  Json make(Json::Kind kind) {
    if (++values_ > max_values_) throw InputError(fmt::format("the JSON holds over {} values", max_values_));
    Json value;
    value.kind_ = kind;
    // Each item of a list carries the key, so a long one is cut.
    const bool in_list = !open_.empty() && open_.back().kind_ == Json::Kind::kList;
    value.key_ = !in_list ? key_ : open_.back().key_.size() <= 32 ? open_.back().key_ : "an item";
    return value;
  }

  bool add(Json::Kind kind, decltype(Json::scalar_) scalar = false) {
    Json value = make(kind);
    value.scalar_ = std::move(scalar);
    return attach(std::move(value));
  }

  bool open(Json::Kind kind) {
    if (open_.size() == kMaxDepth) throw InputError(fmt::format("the JSON nests deeper than {}", kMaxDepth));
    open_.push_back(make(kind));
    return true;
  }

  bool close() {
    Json value = std::move(open_.back());
    open_.pop_back();
    return attach(std::move(value));
  }

  bool attach(Json value) {
    (open_.empty() ? root_ : open_.back().children_.emplace_back()) = std::move(value);
    return true;
  }

  static void merge_repeated_keys(std::vector<Json>& members) {
    std::unordered_map<std::string, size_t> places;
    std::vector<Json> merged;
    for (Json& member : members) {
      const auto [place, is_new] = places.try_emplace(member.key_, merged.size());
      (is_new ? merged.emplace_back() : merged[place->second]) = std::move(member);
    }
    members = std::move(merged);
  }

  std::vector<Json> open_;
  Json root_;
  std::string key_;
  size_t max_values_;
  size_t values_ = 0;
};

Json Json::parse_any(std::string_view text, size_t max_values) {
  text = lorafleet::as_text(text, "it");
  JsonBuilder builder(max_values);
  nlohmann::json::sax_parse(text.begin(), text.end(), &builder);
  return builder.take();
}

Json Json::parse(std::span<const std::byte> text) {
  refuse_placeholder(text);
  Json root = parse_any(characters_of(text));
  if (root.kind_ != Kind::kObject)
    throw InputError(fmt::format("expected a JSON object, not {}", root.shown()));
  return root;
}

bool Json::is_set() const {
  if (kind_ == Kind::kBool) return std::get<bool>(scalar_);
  if (kind_ == Kind::kText) return !as_text().empty();
  return kind_ == Kind::kInteger || kind_ == Kind::kReal || !children_.empty();
}

std::string Json::shown() const {
  if (kind_ == Kind::kNull) return "null";
  if (kind_ == Kind::kText) return in_quotes(as_text());
  if (kind_ != Kind::kList && kind_ != Kind::kObject) {
    return std::visit([](const auto& value) { return fmt::to_string(value); }, scalar_);
  }
  std::string items;
  for (size_t i = 0; i < children_.size(); ++i) {
    if (i > 0) items += ", ";
    if (i == kMaxShownItems || items.size() > kMaxShownBytes) {
      items += "...";
      break;
    }
    if (kind_ == Kind::kObject) items += in_quotes(children_[i].key_) + ": ";
    items += children_[i].children_.empty() ? children_[i].shown() : "...";
  }
  return kind_ == Kind::kList ? "[" + items + "]" : "{" + items + "}";
}

void Json::refuse(std::string_view expected) const {
  throw InputError(fmt::format("{} must be {}, not {}", in_quotes(key_), expected, shown()));
}

bool Json::as_bool() const {
  if (kind_ != Kind::kBool) refuse("true or false");
  return std::get<bool>(scalar_);
}

int64_t Json::as_integer(int64_t min, int64_t max) const {
  std::optional<int64_t> value;
  if (kind_ == Kind::kInteger) value = std::get<int64_t>(scalar_);
  if (kind_ == Kind::kReal && std::abs(as_number()) < 0x1p53 && as_number() == std::floor(as_number())) {
    value = static_cast<int64_t>(as_number());
  }
  if (!value || *value < min || *value > max) refuse(fmt::format("an integer from {} to {}", min, max));
  return *value;
}

double Json::as_number() const {
  if (kind_ == Kind::kInteger) return static_cast<double>(std::get<int64_t>(scalar_));
  if (kind_ != Kind::kReal) refuse("a number");
  return std::get<double>(scalar_);
}

const std::string& Json::as_text() const {
  if (kind_ != Kind::kText) refuse("a string");
  return std::get<std::string>(scalar_);
}

std::span<const Json> Json::as_list() const {
  if (kind_ != Kind::kList) refuse("a list");
  return children_;
}

std::span<const Json> Json::as_members() const {
  if (kind_ != Kind::kObject) refuse("an object");
  return children_;
}

std::span<const Json> Json::as_one_or_list() const {
  return kind_ == Kind::kList ? as_list() : std::span(this, 1);
}

void Json::set(Json member) {
  erase(member.key());
  children_.push_back(std::move(member));
}

void Json::erase(std::string_view key) {
  std::erase_if(children_, [key](const Json& member) { return member.key() == key; });
}

const Json* Json::find(std::string_view key) const {
  for (const Json& member : as_members()) {
    if (member.key_ == key) return &member;
  }
  return nullptr;
}

const Json* Json::get(std::string_view key) const {
  const Json* member = find(key);
  return member != nullptr && member->kind_ != Kind::kNull ? member : nullptr;
}

const Json& Json::at(std::string_view key) const {
  if (const Json* member = get(key)) return *member;
  throw InputError(
      fmt::format("{} is missing{}", in_quotes(key), key_.empty() ? "" : " from " + in_quotes(key_)));
}

bool Json::is_set(std::string_view key) const {
  const Json* member = find(key);
  return member != nullptr && member->is_set();
}

bool Json::flag(std::string_view key, bool if_absent) const {
  const Json* member = find(key);
  return member == nullptr ? if_absent : member->kind_ != Kind::kNull && member->as_bool();
}

std::optional<double> Json::number(std::string_view key) const {
  const Json* member = get(key);
  return member != nullptr ? std::optional(member->as_number()) : std::nullopt;
}

std::optional<std::string> Json::text(std::string_view key) const {
  const Json* member = get(key);
  return member != nullptr ? std::optional(member->as_text()) : std::nullopt;
}

std::string in_quotes(std::string_view text) {
  size_t size = std::min(text.size(), kMaxShownBytes);
  while (size > 0 && size < text.size() && is_continuation(text[size])) --size;
  std::string shown(text.substr(0, size));
  std::ranges::replace_if(shown, [](unsigned char c) { return c < ' '; }, '?');
  return fmt::format("\"{}{}\"", shown, size < text.size() ? "..." : "");
}

}  // namespace lorafleet
