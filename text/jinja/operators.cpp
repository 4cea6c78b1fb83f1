// Python's arithmetic, ordering and membership. Integers have 64 bits, and overflow is an error.
#include "text/jinja/operators.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "text/jinja/builtins/strings.h"
#include "text/jinja/printing.h"

namespace lorafleet::text::jinja {
namespace {

[[noreturn]] void fail_operands(std::string_view symbol, const Value& left, const Value& right) {
  for (const Value* operand : {&left, &right}) {
    if (operand->is(Kind::kUndefined)) operand->reject("a value");
  }
  fail(fmt::format("'{}' cannot be applied to {} and {}", symbol, left.type_name(), right.type_name()));
}

bool power_overflows(int64_t base, int64_t exponent, int64_t* result) {
  for (*result = 1; exponent > 0; exponent /= 2) {
    if (exponent % 2 == 1 && __builtin_mul_overflow(*result, base, result)) return true;
    if (exponent > 1 && __builtin_mul_overflow(base, base, &base)) return true;
  }
  return false;
}

bool overflows(std::string_view symbol, int64_t left, int64_t right, int64_t* result) {
  if (symbol == "+") return __builtin_add_overflow(left, right, result);
  if (symbol == "-") return __builtin_sub_overflow(left, right, result);
  if (symbol == "*") return __builtin_mul_overflow(left, right, result);
  if (symbol == "**") return power_overflows(left, right, result);
  if (right == -1) return __builtin_mul_overflow(left, symbol == "%" ? 0 : -1, result);
  // Python rounds quotients down, where C++ rounds them toward zero.
  const bool adjust = left % right != 0 && (left < 0) != (right < 0);
  *result = symbol == "%" ? left % right + (adjust ? right : 0) : left / right - (adjust ? 1 : 0);
  return false;
}

double calculate_reals(std::string_view symbol, double left, double right) {
  if (symbol == "+") return left + right;
  if (symbol == "-") return left - right;
  if (symbol == "*") return left * right;
  if (symbol == "/") return left / right;
  if (symbol == "**") return std::pow(left, right);
  double remainder = std::fmod(left, right);
  if (remainder != 0 && (remainder < 0) != (right < 0)) remainder += right;
  return symbol == "%" ? remainder : std::round((left - remainder) / right);
}

Value calculate_numbers(std::string_view symbol, const Value& left, const Value& right) {
  if ((symbol[0] == '/' || symbol == "%") && !right.truthy()) fail("division by zero");
  if (!left.is_integer() || !right.is_integer() || symbol == "/" ||
      (symbol == "**" && right.as_integer() < 0)) {
    return Value::real(calculate_reals(symbol, left.as_real(), right.as_real()));
  }
  int64_t result = 0;
  if (overflows(symbol, left.as_integer(), right.as_integer(), &result)) {
    fail(fmt::format("{} {} {} does not fit in 64 bits", left.as_integer(), symbol, right.as_integer()));
  }
  return Value::integer(result);
}

bool is_list_or_tuple(const Value& value) { return value.is(Kind::kList) || value.is(Kind::kTuple); }

Value add(const Value& left, const Value& right) {
  if (left.is(Kind::kString) && right.is(Kind::kString)) {
    if (left.is_markup() || right.is_markup()) return Value::markup(to_escaped(left) + to_escaped(right));
    return Value::string(left.as_string() + right.as_string());
  }
  if (!is_list_or_tuple(left) || left.kind() != right.kind()) fail_operands("+", left, right);
  Items items = left.as_items();
  items.insert(items.end(), right.as_items().begin(), right.as_items().end());
  return Value::list(std::move(items), left.kind());
}

template <typename Sequence>
Sequence repeated(const Sequence& once, int64_t times, void (*check_size)(uint64_t)) {
  const uint64_t size = once.size() * std::clamp<int64_t>(times, 0, kMaxBytes + 1);
  check_size(size);
  Sequence result = once;
  result.resize(size);
  for (size_t filled = once.size(); filled < size; filled *= 2) {
    std::copy_n(result.begin(), std::min(filled, size - filled), result.begin() + filled);
  }
  return result;
}

Value multiply(const Value& left, const Value& right) {
  const Value& sequence = left.is_integer() ? right : left;
  const Value& times = left.is_integer() ? left : right;
  if (times.is_integer() && sequence.is(Kind::kString)) {
    return Value::string(repeated(sequence.as_string(), times.as_integer(), check_bytes));
  }
  if (!times.is_integer() || !is_list_or_tuple(sequence)) fail_operands("*", left, right);
  return Value::list(repeated(sequence.as_items(), times.as_integer(), check_items), sequence.kind());
}

bool is_in(const Value& part, const Value& whole) {
  if (whole.is(Kind::kUndefined)) return false;
  if (whole.is(Kind::kDict)) return find_member(whole.as_dict(), part) != nullptr;
  if (whole.has_items()) return std::ranges::find(whole.as_items(), part) != whole.as_items().end();
  if (!whole.is(Kind::kString) || !part.is(Kind::kString)) fail_operands("in", part, whole);
  return search(whole.as_string(), part.as_string()) != std::string::npos;
}

}  // namespace

Value calculate(std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "~") return Value::string(to_text(left) + to_text(right));
  if (left.is_number() && right.is_number()) return calculate_numbers(symbol, left, right);
  if (symbol == "+") return add(left, right);
  if (symbol == "*") return multiply(left, right);
  if (symbol != "%" || !left.is(Kind::kString)) fail_operands(symbol, left, right);
  return Value::string(
      format_percent(left.as_string(), right.is(Kind::kTuple) ? right.as_items() : Items{right}));
}

bool less_than(const Value& left, const Value& right) {
  if (left.is_integer() && right.is_integer()) return left.as_integer() < right.as_integer();
  if (left.is_number() && right.is_number()) return left.as_real() < right.as_real();
  if (left.is(Kind::kString) && right.is(Kind::kString)) return left.as_string() < right.as_string();
  if (!is_list_or_tuple(left) || left.kind() != right.kind()) fail_operands("<", left, right);
  const auto [mine, theirs] = std::ranges::mismatch(left.as_items(), right.as_items());
  return theirs != right.as_items().end() && (mine == left.as_items().end() || less_than(*mine, *theirs));
}

bool compare(std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "==") return left == right;
  if (symbol == "!=") return left != right;
  if (symbol.ends_with("in")) return is_in(left, right) == (symbol == "in");
  const bool strictly = symbol[0] == '<' ? less_than(left, right) : less_than(right, left);
  return strictly || (symbol.ends_with('=') && left == right);
}

}  // namespace lorafleet::text::jinja
