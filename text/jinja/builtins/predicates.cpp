// The tests that follow `is`.
#include <fmt/core.h>

#include "text/jinja/builtins/filters.h"
#include "text/jinja/builtins/strings.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"

namespace lorafleet::text::jinja {
namespace {

template <Kind... kinds>
Value is_kind(const Value& subject, const Arguments&) {
  return Value::boolean((subject.is(kinds) || ...));
}

Value is_defined(const Value& subject, const Arguments&) {
  return Value::boolean(!subject.is(Kind::kUndefined));
}

template <bool wanted>
Value is_boolean(const Value& subject, const Arguments&) {
  return Value::boolean(subject.is(Kind::kBool) && subject.truthy() == wanted);
}

template <char... symbol>
Value compares(const Value& subject, const Arguments& arguments) {
  return Value::boolean(compare(std::string{symbol...}, subject, arguments.require(0, "other")));
}

Value is_same(const Value& subject, const Arguments& arguments) {
  const Value& other = arguments.require(0, "other");
  if (subject.kind() != other.kind()) return Value::boolean(false);
  if (subject.is(Kind::kDict)) return Value::boolean(&subject.as_dict() == &other.as_dict());
  if (subject.has_items()) return Value::boolean(&subject.as_items() == &other.as_items());
  return Value::boolean(subject == other);
}

template <int64_t remainder>
Value has_parity(const Value& subject, const Arguments&) {
  return Value::boolean(calculate("%", subject, Value::integer(2)) == Value::integer(remainder));
}

Value is_divisible(const Value& subject, const Arguments& arguments) {
  return Value::boolean(!calculate("%", subject, arguments.require(0, "num")).truthy());
}

template <std::string (*same)(std::string_view), std::string (*opposite)(std::string_view)>
Value has_case(const Value& subject, const Arguments&) {
  const std::string text = to_text(subject);
  return Value::boolean(same(text) == text && opposite(text) != text);
}

using enum Kind;

// Python can call, measure and iterate over an undefined value, so Jinja's tests say yes to it.
constexpr Builtin kTests[] = {
    {"defined", "", is_defined},
    {"undefined", "", is_kind<kUndefined>},
    {"none", "", is_kind<kNone>},
    {"string", "", is_kind<kString>},
    {"mapping", "", is_kind<kDict>},
    {"boolean", "", is_kind<kBool>},
    {"integer", "", is_kind<kInt>},
    {"float", "", is_kind<kFloat>},
    {"number", "", is_kind<kBool, kInt, kFloat>},
    {"callable", "", is_kind<kUndefined, kFunction, kLoop>},
    {"sequence", "", is_kind<kUndefined, kString, kList, kTuple, kDict>},
    {"iterable", "", is_kind<kUndefined, kString, kList, kTuple, kDict, kGenerator, kView, kLoop>},
    {"true", "", is_boolean<true>},
    {"false", "", is_boolean<false>},
    {"sameas", "other", is_same},
    {"even", "", has_parity<0>},
    {"odd", "", has_parity<1>},
    {"divisibleby", "num", is_divisible},
    {"lower", "", has_case<to_lower, to_upper>},
    {"upper", "", has_case<to_upper, to_lower>},
    {"in", "other", compares<'i', 'n'>},
    {"==", "other", compares<'=', '='>},
    {"eq", "other", compares<'=', '='>},
    {"equalto", "other", compares<'=', '='>},
    {"!=", "other", compares<'!', '='>},
    {"ne", "other", compares<'!', '='>},
    {"<", "other", compares<'<'>},
    {"lt", "other", compares<'<'>},
    {"lessthan", "other", compares<'<'>},
    {"<=", "other", compares<'<', '='>},
    {"le", "other", compares<'<', '='>},
    {">", "other", compares<'>'>},
    {"gt", "other", compares<'>'>},
    {"greaterthan", "other", compares<'>'>},
    {">=", "other", compares<'>', '='>},
    {"ge", "other", compares<'>', '='>},
};

}  // namespace

const Builtin& test_named(std::string_view name) {
  const Builtin* test = find_builtin(kTests, name);
  if (test == nullptr) fail(fmt::format("the test '{}' is not supported", name));
  return *test;
}

}  // namespace lorafleet::text::jinja
