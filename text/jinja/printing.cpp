// Writes values as Python does: str(), repr(), json.dumps() and the two kinds of format string.
#include "text/jinja/printing.h"

#include <fmt/core.h>
#include <utf8proc.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/strings/utf8.h"
#include "text/jinja/builtins/strings.h"
#include "text/jinja/operators.h"

namespace lorafleet::text::jinja {
namespace {

std::string float_repr(double number) {
  const std::string text = fmt::format("{}", number);
  return text.find_first_of(".en") == text.npos ? text + ".0" : text;
}

bool is_printable(char32_t character) {
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(character));
  return character == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

// Writes `character` as a backslash and a letter if it is among `characters`.
bool append_short_escape(std::string& text, char32_t character, std::u32string_view characters,
                         std::string_view letters) {
  const size_t found = characters.find(character);
  if (found != characters.npos) text.append({'\\', letters[found]});
  return found != characters.npos;
}

std::string string_repr(std::string_view text) {
  const char quote = text.find('\'') != text.npos && text.find('"') == text.npos ? '"' : '\'';
  std::string result(1, quote);
  for (size_t position = 0; position < text.size();) {
    const uint32_t character = next_character(text, position);
    if (append_short_escape(result, character, U"\\\n\r\t", "\\nrt")) continue;
    if (character == static_cast<uint32_t>(quote)) result += '\\';
    if (is_printable(character)) {
      append_utf8(result, character);
    } else if (character < 0x100) {
      result += fmt::format("\\x{:02x}", character);
    } else {
      result +=
          character < 0x10000 ? fmt::format("\\u{:04x}", character) : fmt::format("\\U{:08x}", character);
    }
  }
  return result + quote;
}

std::string items_repr(const Items& items) {
  std::string text;
  for (const Value& item : items) text.append(text.empty() ? "" : ", ").append(to_repr(item));
  return text;
}

std::string members_repr(const Members& members) {
  std::string text;
  for (const auto& [key, value] : members)
    text += (text.empty() ? "" : ", ") + to_repr(key) + ": " + to_repr(value);
  return text;
}

class JsonWriter {
 public:
  explicit JsonWriter(const JsonStyle& style) : style_(style) {}

  void write(const Value& value, int depth) {
    if (value.is(Kind::kString)) return write_string(value.as_string());
    if (value.is(Kind::kDict)) return write_object(value.as_dict(), depth);
    if (value.is(Kind::kList) || value.is(Kind::kTuple)) return write_array(value.as_items(), depth);
    text_ += scalar(value);
  }

  std::string take() { return std::move(text_); }

 private:
  static std::string scalar(const Value& value) {
    if (value.is(Kind::kNone)) return "null";
    if (value.is(Kind::kBool)) return value.truthy() ? "true" : "false";
    if (!value.is_number()) value.reject("a value that JSON can hold");
    if (std::isnan(value.as_real())) return "NaN";
    if (std::isinf(value.as_real())) return value.as_real() > 0 ? "Infinity" : "-Infinity";
    return to_repr(value);
  }

  void write_string(std::string_view text) {
    text_ += '"';
    for (size_t position = 0; position < text.size();) {
      const uint32_t character = next_character(text, position);
      if (append_short_escape(text_, character, U"\"\\\n\r\t\b\f", "\"\\nrtbf")) continue;
      if (character >= 0x20 && (character < 0x7F || !style_.ensure_ascii)) {
        append_utf8(text_, character);
      } else if (character < 0x10000) {
        text_ += fmt::format("\\u{:04x}", character);
      } else {
        text_ += fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (character >> 10), 0xDC00 + (character & 0x3FF));
      }
    }
    text_ += '"';
  }

  void write_array(const Items& items, int depth) {
    text_ += '[';
    for (const Value& item : items) {
      if (&item != items.data()) text_ += style_.item_separator;
      break_line(depth + 1);
      write(item, depth + 1);
    }
    if (!items.empty()) break_line(depth);
    text_ += ']';
  }

  void write_object(Members members, int depth) {
    if (style_.sort_keys) std::ranges::stable_sort(members, less_than, &Members::value_type::first);
    text_ += '{';
    for (const auto& [key, value] : members) {
      if (&key != &members[0].first) text_ += style_.item_separator;
      break_line(depth + 1);
      write_string(key.is(Kind::kString) ? key.as_string() : scalar(key));
      text_ += style_.key_separator;
      write(value, depth + 1);
    }
    if (!members.empty()) break_line(depth);
    text_ += '}';
  }

  void break_line(int depth) {
    check_bytes(text_.size() + (style_.indent ? style_.indent->size() * depth : 0));
    if (!style_.indent) return;
    text_ += '\n';
    for (int i = 0; i < depth; ++i) text_ += *style_.indent;
  }

  const JsonStyle& style_;
  std::string text_;
};

std::string convert(std::string_view conversion, const Value& value) {
  if (conversion == "%s") return to_text(value);
  if (conversion == "%r") return to_repr(value);
  if (conversion != "%d") fail(fmt::format("the format '{}' is not supported", repair_utf8(conversion)));
  return value.is_integer() ? std::to_string(value.as_integer())
                            : fmt::format("{:.0f}", std::trunc(value.as_real()));
}

const Value& format_field(std::string_view field, const Arguments& arguments, size_t& next_position) {
  if (field.find_first_of(":!.[") != field.npos)
    fail(fmt::format("the format '{{{}}}' is not supported", field));
  size_t position = field.empty() ? next_position++ : arguments.positional.size();
  std::from_chars(field.data(), field.data() + field.size(), position);
  return arguments.require(position, field);
}

}  // namespace

std::string to_text(const Value& value) {
  if (value.is(Kind::kString)) return value.as_string();
  return value.is(Kind::kUndefined) ? "" : to_repr(value);
}

std::string to_repr(const Value& value) {
  switch (value.kind()) {
    case Kind::kUndefined:
      return "Undefined";
    case Kind::kNone:
      return "None";
    case Kind::kBool:
      return value.truthy() ? "True" : "False";
    case Kind::kInt:
      return std::to_string(value.as_integer());
    case Kind::kFloat:
      return float_repr(value.as_real());
    case Kind::kString:
      return string_repr(value.as_string());
    case Kind::kList:
      return "[" + items_repr(value.as_items()) + "]";
    case Kind::kTuple:
      return "(" + items_repr(value.as_items()) + (value.as_items().size() == 1 ? ",)" : ")");
    case Kind::kDict:
      return "{" + members_repr(value.as_dict()) + "}";
    default:
      fail(fmt::format("printing a {} is not supported", value.type_name()));
  }
}

std::string to_escaped(const Value& value) {
  return value.is_markup() ? value.as_string() : escape_html(to_text(value));
}

std::string to_json(const Value& value, const JsonStyle& style) {
  JsonWriter writer(style);
  writer.write(value, 0);
  return writer.take();
}

std::string format_percent(std::string_view pattern, const Items& values) {
  std::string text;
  size_t used = 0;
  for (size_t found = pattern.find('%'); found != pattern.npos; found = pattern.find('%')) {
    const std::string_view conversion = pattern.substr(found, 2);
    if (conversion != "%%" && used == values.size()) fail("the format string has too few arguments");
    text.append(pattern.substr(0, found))
        .append(conversion == "%%" ? "%" : convert(conversion, values[used++]));
    pattern.remove_prefix(found + conversion.size());
  }
  if (used < values.size()) fail("the format string has too many arguments");
  return text.append(pattern);
}

std::string format_braces(std::string_view pattern, const Arguments& arguments) {
  std::string text;
  size_t next_position = 0;
  while (!pattern.empty()) {
    size_t size = 1;
    if (pattern.starts_with("{{") || pattern.starts_with("}}")) size = 2;
    if (size == 1 && pattern[0] == '{') {
      const size_t close = pattern.find('}');
      if (close == pattern.npos) fail("the format string has an unclosed '{'");
      text += to_text(format_field(pattern.substr(1, close - 1), arguments, next_position));
      check_bytes(text.size());
      size = close + 1;
    } else {
      text += pattern[0];
    }
    pattern.remove_prefix(size);
  }
  return text;
}

}  // namespace lorafleet::text::jinja
