// Reaches into values: attributes, items, slices and iteration.
#include "text/jinja/access.h"

#include <algorithm>
#include <optional>

#include "base/strings/utf8.h"
#include "text/jinja/builtins/methods.h"
#include "text/jinja/builtins/strings.h"
#include "text/jinja/printing.h"

namespace lorafleet::text::jinja {
namespace {

Value loop_attribute(const Loop& loop, std::string_view name) {
  const Items& items = loop.items.as_items();
  const int64_t remaining = std::ssize(items) - loop.index;
  if (name == "index") return Value::integer(loop.index + 1);
  if (name == "index0") return Value::integer(loop.index);
  if (name == "revindex") return Value::integer(remaining);
  if (name == "revindex0") return Value::integer(remaining - 1);
  if (name == "first") return Value::boolean(loop.index == 0);
  if (name == "last") return Value::boolean(remaining == 1);
  if (name == "length") return Value::integer(std::ssize(items));
  if (name == "depth") return Value::integer(1);
  if (name == "depth0") return Value::integer(0);
  if (name == "previtem" && loop.index > 0) return items[loop.index - 1];
  if (name == "nextitem" && remaining > 1) return items[loop.index + 1];
  return Value::undefined(name);
}

std::optional<size_t> resolve_index(int64_t index, int64_t size) {
  if (index < -size || index >= size) return std::nullopt;
  return index < 0 ? index + size : index;
}

std::u32string to_characters(std::string_view text) {
  std::u32string characters;
  for (size_t position = 0; position < text.size();) characters += next_character(text, position);
  return characters;
}

Value from_characters(std::u32string_view characters) {
  std::string text;
  for (const char32_t character : characters) append_utf8(text, character);
  return Value::string(std::move(text));
}

template <typename Sequence>
Sequence slice_of(const Sequence& whole, const Value& start, const Value& stop, int64_t step) {
  const int64_t size = std::ssize(whole);
  step = std::clamp(step, -size - 1, size + 1);
  const int64_t lowest = step > 0 ? 0 : -1;
  const int64_t highest = lowest + size;
  const auto resolve = [&](const Value& bound, int64_t fallback) {
    if (bound.is(Kind::kNone)) return fallback;
    return std::clamp(bound.as_integer() + (bound.as_integer() < 0 ? size : 0), lowest, highest);
  };
  const int64_t end = resolve(stop, step > 0 ? highest : lowest);
  Sequence part;
  for (int64_t i = resolve(start, step > 0 ? lowest : highest); step > 0 ? i < end : i > end; i += step) {
    part.push_back(whole[i]);
  }
  return part;
}

}  // namespace

Value get_attribute(const Value& subject, std::string_view name) {
  if (subject.is(Kind::kUndefined)) subject.reject("a value");
  if (const Builtin* method = find_method(subject, name)) {
    return Value::function([=](const Arguments& arguments) { return method->call(subject, arguments); },
                           subject);
  }
  if (subject.is(Kind::kLoop)) return loop_attribute(subject.as_loop(), name);
  const Value* member = nullptr;
  if (subject.is(Kind::kDict)) member = find_member(subject.as_dict(), name);
  if (subject.is(Kind::kNamespace)) member = find_member(subject.as_namespace(), name);
  return member == nullptr ? Value::undefined(name) : *member;
}

Value get_item(const Value& subject, const Value& key) {
  if (subject.is(Kind::kUndefined)) subject.reject("a value");
  if (subject.is(Kind::kDict)) {
    if (const Value* member = find_member(subject.as_dict(), key)) return *member;
  } else if (key.is_integer() && subject.has_items()) {
    if (const auto index = resolve_index(key.as_integer(), length_of(subject)))
      return subject.as_items()[*index];
  } else if (key.is_integer() && subject.is(Kind::kString)) {
    const std::u32string characters = to_characters(subject.as_string());
    if (const auto index = resolve_index(key.as_integer(), std::ssize(characters))) {
      return from_characters(characters.substr(*index, 1));
    }
  }
  if (key.is(Kind::kString)) return get_attribute(subject, key.as_string());
  return Value::undefined("item " + (key.is_number() ? to_repr(key) : std::string(key.type_name())));
}

Value get_slice(const Value& subject, const Value& start, const Value& stop, const Value& step) {
  const int64_t stride = step.is(Kind::kNone) ? 1 : step.as_integer();
  if (stride == 0) fail("a slice's step cannot be 0");
  if (subject.is(Kind::kString)) {
    return from_characters(slice_of(to_characters(subject.as_string()), start, stop, stride));
  }
  return Value::list(slice_of(subject.as_items(), start, stop, stride), subject.kind());
}

Value iterate(const Value& subject) {
  if (subject.has_items()) return subject;
  if (subject.is(Kind::kString)) return Value::list(split_characters(subject.as_string()));
  if (subject.is(Kind::kUndefined)) return Value::list({});
  if (!subject.is(Kind::kDict)) subject.reject("something to iterate over");
  Items keys;
  for (const auto& [key, value] : subject.as_dict()) keys.push_back(key);
  return Value::list(std::move(keys), Kind::kView);
}

int64_t length_of(const Value& subject) {
  if (subject.is(Kind::kString)) return static_cast<int64_t>(count_characters(subject.as_string()));
  if (subject.is(Kind::kDict)) return std::ssize(subject.as_dict());
  return subject.is(Kind::kUndefined) ? 0 : std::ssize(subject.as_items());
}

Items pairs_of(const Members& members) {
  Items pairs;
  for (const auto& [key, value] : members) pairs.push_back(Value::list({key, value}, Kind::kTuple));
  return pairs;
}

}  // namespace lorafleet::text::jinja
