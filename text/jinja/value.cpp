// Makes, bounds and compares values.
#include "text/jinja/value.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "base/error.h"

namespace lorafleet::text::jinja {

void fail(const std::string& message) { throw InputError(message); }

void check_bytes(uint64_t bytes) {
  if (bytes > kMaxBytes) fail(fmt::format("a value or the output grows past {} MiB", kMaxBytes >> 20));
}

void check_items(uint64_t items) {
  if (items > kMaxItems) fail(fmt::format("a list grows past {} items", kMaxItems));
}

template <typename T>
Value Value::holding(Kind kind, T object) {
  Value value;
  value.kind_ = kind;
  value.object_ = std::make_shared<T>(std::move(object));
  return value;
}

template <typename T>
const T& Value::held() const {
  return *static_cast<const T*>(object_.get());
}

// Bounding nesting here lets printing, comparing and destroying values recurse freely.
void Value::contain(const Value& part) {
  if (part.nesting_ >= kMaxNesting) fail(fmt::format("a value is nested deeper than {}", kMaxNesting));
  nesting_ = std::max<uint8_t>(nesting_, part.nesting_ + 1);
  bytes_ += part.bytes_;
  check_bytes(bytes_);
}

Value Value::undefined(std::string_view name) { return holding(Kind::kUndefined, std::string(name)); }

Value Value::boolean(bool value) {
  Value result = integer(value ? 1 : 0);
  result.kind_ = Kind::kBool;
  return result;
}

Value Value::integer(int64_t value) {
  Value result;
  result.kind_ = Kind::kInt;
  result.number_ = value;
  return result;
}

Value Value::real(double value) {
  Value result;
  result.kind_ = Kind::kFloat;
  result.number_ = std::bit_cast<int64_t>(value);
  return result;
}

Value Value::string(std::string text) {
  const size_t size = text.size();
  check_bytes(size);
  Value value = holding(Kind::kString, std::move(text));
  value.bytes_ += size;
  return value;
}

Value Value::markup(std::string text) {
  Value value = string(std::move(text));
  value.is_markup_ = true;
  return value;
}

Value Value::list(Items items, Kind kind) {
  check_items(items.size());
  Value value = holding(kind, std::move(items));
  for (const Value& item : value.as_items()) value.contain(item);
  return value;
}

Value Value::dict(Members members) {
  Value value = holding(Kind::kDict, std::move(members));
  for (const auto& [key, member] : value.as_dict()) {
    value.contain(key);
    value.contain(member);
  }
  return value;
}

Value Value::name_space(Members& members) { return holding(Kind::kNamespace, &members); }

Value Value::loop(Loop loop) {
  Value value = holding(Kind::kLoop, std::move(loop));
  value.contain(value.as_loop().items);
  return value;
}

Value Value::function(Function function, const Value& captured) {
  Value value = holding(Kind::kFunction, std::move(function));
  value.contain(captured);
  return value;
}

bool Value::truthy() const {
  if (is_number()) return as_real() != 0;
  if (is(Kind::kString)) return !as_string().empty();
  if (is(Kind::kDict)) return !as_dict().empty();
  if (has_items()) return is(Kind::kGenerator) || !as_items().empty();
  return !is(Kind::kUndefined) && !is(Kind::kNone);
}

std::string_view Value::type_name() const {
  constexpr std::string_view kNames[] = {"undefined", "none",      "bool",  "int",       "float",
                                         "str",       "list",      "tuple", "generator", "view",
                                         "dict",      "namespace", "loop",  "function"};
  return kNames[static_cast<int>(kind_)];
}

int64_t Value::as_integer() const {
  if (!is_integer()) reject("an integer");
  return number_;
}

double Value::as_real() const {
  if (!is_number()) reject("a number");
  return is_integer() ? static_cast<double>(as_integer()) : std::bit_cast<double>(number_);
}

const std::string& Value::as_string() const {
  if (!is(Kind::kString)) reject("a string");
  return held<std::string>();
}

const Items& Value::as_items() const {
  if (!has_items()) reject("a list");
  return held<Items>();
}

const Members& Value::as_dict() const {
  if (!is(Kind::kDict)) reject("a dict");
  return held<Members>();
}

Members& Value::as_namespace() const {
  if (!is(Kind::kNamespace)) reject("a namespace");
  return *held<Members*>();
}

const Loop& Value::as_loop() const {
  if (!is(Kind::kLoop)) reject("a loop");
  return held<Loop>();
}

const Function& Value::as_function() const {
  if (!is(Kind::kFunction)) reject("a function");
  return held<Function>();
}

void Value::reject(std::string_view expected) const {
  if (is(Kind::kUndefined)) fail(fmt::format("'{}' is undefined", held<std::string>()));
  fail(fmt::format("expected {}, found {}", expected, type_name()));
}

bool operator==(const Value& left, const Value& right) {
  if (left.is_integer() && right.is_integer()) return left.as_integer() == right.as_integer();
  if (left.is_number() && right.is_number()) return left.as_real() == right.as_real();
  if (left.kind() != right.kind()) return false;
  if (left.has_items()) return &left.as_items() == &right.as_items() || left.as_items() == right.as_items();
  switch (left.kind()) {
    case Kind::kString:
      return left.as_string() == right.as_string();
    case Kind::kDict:
      // Equal dicts mostly share their order, and the first test spares them a search for each key.
      return left.as_dict().size() == right.as_dict().size() &&
             std::ranges::equal(left.as_dict(), right.as_dict(), [&](const auto& mine, const auto& theirs) {
               const Value* other =
                   mine.first == theirs.first ? &theirs.second : find_member(right.as_dict(), mine.first);
               return other != nullptr && *other == mine.second;
             });
    case Kind::kNamespace:
      return &left.as_namespace() == &right.as_namespace();
    case Kind::kLoop:
      return &left.as_loop() == &right.as_loop();
    case Kind::kFunction:
      return &left.as_function() == &right.as_function();
    default:
      return true;
  }
}

const Value* find_member(const Members& members, const Value& key) {
  for (const auto& [name, value] : members) {
    if (name == key) return &value;
  }
  return nullptr;
}

const Value* find_member(const Members& members, std::string_view key) {
  for (const auto& [name, value] : members) {
    if (name.is(Kind::kString) && name.as_string() == key) return &value;
  }
  return nullptr;
}

void set_member(Members& members, const Value& key, const Value& value) {
  for (auto& member : members) {
    if (member.first == key) {
      member.second = value;
      return;
    }
  }
  members.emplace_back(key, value);
}

}  // namespace lorafleet::text::jinja
