// The filters for strings and numbers, and tojson as transformers defines it.
#include "text/jinja/builtins/filters.h"

#include <fmt/core.h>

#include <charconv>
#include <cmath>
#include <optional>

#include "text/jinja/builtins/strings.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"

namespace lorafleet::text::jinja {
namespace {

// Markup stays markup through the filters that only edit it.
Value string_like(const Value& original, std::string text) {
  return original.is_markup() ? Value::markup(std::move(text)) : Value::string(std::move(text));
}

template <std::string (*change)(std::string_view)>
Value text_filter(const Value& subject, const Arguments&) {
  return string_like(subject, change(to_text(subject)));
}

// Unlike str.title(), the filter does not start a word after an apostrophe or a digit.
std::string title_words(std::string_view text) {
  return to_title(text, [](char32_t character) {
    return is_space(character) || std::u32string_view(U"-({[<").find(character) != std::u32string_view::npos;
  });
}

Value string_filter(const Value& subject, const Arguments&) { return string_like(subject, to_text(subject)); }
Value safe_filter(const Value& subject, const Arguments&) { return Value::markup(to_text(subject)); }
Value escape_filter(const Value& subject, const Arguments&) { return Value::markup(to_escaped(subject)); }

Value trim_filter(const Value& subject, const Arguments& arguments) {
  return string_like(subject, std::string(strip(to_text(subject), arguments.get(0, "chars"), Side::kBoth)));
}

Value replace_filter(const Value& subject, const Arguments& arguments) {
  const Value count = arguments.get(2, "count");
  return Value::string(replace(to_text(subject), to_text(arguments.require(0, "old")),
                               to_text(arguments.require(1, "new")),
                               count.is(Kind::kNone) ? -1 : count.as_integer()));
}

Value format_filter(const Value& subject, const Arguments& arguments) {
  if (!arguments.named.empty()) fail("'format' with named arguments is not supported");
  return Value::string(format_percent(to_text(subject), arguments.positional));
}

// A string as it is, or that many spaces.
std::string indentation(const Value& width) {
  return width.is(Kind::kString) ? width.as_string() : calculate("*", Value::string(" "), width).as_string();
}

Value indent_filter(const Value& subject, const Arguments& arguments) {
  const std::string indent = indentation(arguments.get(0, "width", Value::integer(4)));
  const bool indent_first = arguments.get(1, "first").truthy();
  const bool indent_blank = arguments.get(2, "blank").truthy();
  const Items lines = split_lines(subject.as_string() + "\n");
  std::string text;
  for (const Value& line : lines) {
    const bool is_first = &line == lines.data();
    if (!is_first) text += '\n';
    if (is_first ? indent_first : indent_blank || line.truthy()) text += indent;
    text += line.as_string();
    check_bytes(text.size());
  }
  return string_like(subject, std::move(text));
}

Value tojson_filter(const Value& subject, const Arguments& arguments) {
  JsonStyle style{.ensure_ascii = arguments.get(0, "ensure_ascii").truthy(),
                  .sort_keys = arguments.get(3, "sort_keys").truthy()};
  if (const Value indent = arguments.get(1, "indent"); !indent.is(Kind::kNone)) {
    style.indent = indentation(indent);
    style.item_separator = ",";
  }
  if (const Value separators = arguments.get(2, "separators"); !separators.is(Kind::kNone)) {
    if (separators.as_items().size() != 2) fail("tojson takes exactly two separators");
    style.item_separator = separators.as_items()[0].as_string();
    style.key_separator = separators.as_items()[1].as_string();
  }
  return Value::string(to_json(subject, style));
}

Value default_filter(const Value& subject, const Arguments& arguments) {
  const bool missing =
      subject.is(Kind::kUndefined) || (arguments.get(1, "boolean").truthy() && !subject.truthy());
  return missing ? arguments.get(0, "default_value", Value::string("")) : subject;
}

template <typename Number>
std::optional<Number> parse_number(const Value& subject) {
  if (subject.is(Kind::kUndefined)) subject.reject("a number");
  if (!subject.is(Kind::kString)) return std::nullopt;
  std::string_view text = strip_space(subject.as_string(), Side::kBoth);
  if (text.starts_with('+')) text.remove_prefix(1);
  Number number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

Value float_filter(const Value& subject, const Arguments& arguments) {
  const std::optional<double> number =
      subject.is_number() ? subject.as_real() : parse_number<double>(subject);
  return number ? Value::real(*number) : arguments.get(0, "default", Value::real(0));
}

Value int_filter(const Value& subject, const Arguments& arguments) {
  if (subject.is_integer()) return Value::integer(subject.as_integer());
  if (const std::optional<int64_t> exact = parse_number<int64_t>(subject)) return Value::integer(*exact);
  const std::optional<double> number =
      subject.is_number() ? subject.as_real() : parse_number<double>(subject);
  if (!number || !std::isfinite(*number)) return arguments.get(0, "default", Value::integer(0));
  if (std::abs(*number) >= 0x1p63) fail(fmt::format("{} does not fit in 64 bits", *number));
  return Value::integer(static_cast<int64_t>(*number));
}

Value abs_filter(const Value& subject, const Arguments&) {
  return calculate("*", subject, Value::integer(subject.as_real() < 0 ? -1 : 1));
}

Value round_filter(const Value& subject, const Arguments& arguments) {
  constexpr int64_t kMostDigits = 30;
  const int64_t digits = arguments.get(0, "precision", Value::integer(0)).as_integer();
  const std::string method = arguments.get(1, "method", Value::string("common")).as_string();
  if (digits < 0 || digits > kMostDigits) fail(fmt::format("rounding to {} digits is not supported", digits));
  if (method == "common") {
    if (subject.is_integer()) return Value::integer(subject.as_integer());
    return float_filter(Value::string(fmt::format("{:.{}f}", subject.as_real(), digits)), {});
  }
  if (method != "ceil" && method != "floor") fail(fmt::format("'{}' is not a way to round", method));
  const double scale = std::pow(10.0, digits);
  const double scaled = subject.as_real() * scale;
  return Value::real((method == "ceil" ? std::ceil(scaled) : std::floor(scaled)) / scale);
}

constexpr Builtin kScalarFilters[] = {
    {"abs", "", abs_filter},
    {"capitalize", "", text_filter<capitalize>},
    {"d", "default_value boolean", default_filter},
    {"default", "default_value boolean", default_filter},
    {"e", "", escape_filter},
    {"escape", "", escape_filter},
    {"float", "default", float_filter},
    {"format", Builtin::kAnyArguments, format_filter},
    {"indent", "width first blank", indent_filter},
    {"int", "default", int_filter},
    {"lower", "", text_filter<to_lower>},
    {"replace", "old new count", replace_filter},
    {"round", "precision method", round_filter},
    {"safe", "", safe_filter},
    {"string", "", string_filter},
    {"title", "", text_filter<title_words>},
    {"tojson", "ensure_ascii indent separators sort_keys", tojson_filter},
    {"trim", "chars", trim_filter},
    {"upper", "", text_filter<to_upper>},
};

}  // namespace

const Builtin& filter_named(std::string_view name) {
  const Builtin* filter = find_builtin(kScalarFilters, name);
  if (filter == nullptr) filter = find_builtin(collection_filters(), name);
  if (filter == nullptr) fail(fmt::format("the filter '{}' is not supported", name));
  return *filter;
}

}  // namespace lorafleet::text::jinja
