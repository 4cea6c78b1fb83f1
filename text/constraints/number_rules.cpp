// Numbers are compared with their bounds digit by digit, so any number of decimals is allowed.
#include "text/constraints/number_rules.h"

#include <fmt/format.h>

#include <cmath>
#include <optional>

#include "base/error.h"

namespace lorafleet::text {
namespace {

using Choices = std::vector<std::string>;

constexpr int kAnyDecimals = 1000;
constexpr int kLeastExponent = -324;  // Those of a double.
constexpr int kMostExponent = 308;
constexpr double kMaxListedMultiples = 2000;
constexpr double kMaxDivisor = 1024;

// A bound on a number's size, without its sign.
struct SizeBound {
  std::string digits;  // From the first that is not 0 to the last. Empty for zero.
  int magnitude = 0;   // The power of ten of the first.
  bool inclusive = true;

  static SizeBound of(const nlohmann::ordered_json& number, bool inclusive = true) {
    const std::string text = number.dump();
    const size_t letter = std::min(text.find('e'), text.size());
    SizeBound bound{text.substr(0, letter), letter < text.size() ? std::stoi(text.substr(letter + 1)) : 0,
                    inclusive};
    std::erase(bound.digits, '-');
    bound.magnitude += static_cast<int>(std::min(bound.digits.find('.'), bound.digits.size())) - 1;
    std::erase(bound.digits, '.');
    for (; bound.digits.starts_with('0'); --bound.magnitude) bound.digits.erase(0, 1);
    bound.digits.erase(bound.digits.find_last_not_of('0') + 1);
    return bound;
  }

  bool is_zero() const { return digits.empty(); }
  int whole_digits() const { return is_zero() ? 1 : std::max(magnitude + 1, 1); }
  // The power of ten of the last digit that is not 0.
  int lowest_place() const {
    return is_zero() ? kAnyDecimals : magnitude + 1 - static_cast<int>(digits.size());
  }
  char digit_at(int place) const {
    return place > magnitude || place < lowest_place() ? '0' : digits[magnitude - place];
  }
};

struct SizeRange {
  SizeBound low;
  std::optional<SizeBound> high;
};

// Spells the sizes in a range without an exponent.
class PlainDigits {
 public:
  // Past `decimals` places only zeros follow. With a negative number there is no point.
  PlainDigits(Ebnf& ebnf, const SizeRange& range, int decimals)
      : ebnf_(ebnf), range_(range), decimals_(decimals) {}

  Choices choices() {
    const int shortest = range_.low.whole_digits();
    const int longest = range_.high ? range_.high->whole_digits() : -1;
    Choices found;
    const auto add = [&](int length, bool at_low, bool at_high) {
      if (const auto rule = from(length - 1, at_low, at_high, length > 1)) found.push_back(*rule);
    };
    if (range_.high && longest < shortest) return found;
    add(shortest, true, longest == shortest);
    if (longest > shortest) add(longest, false, true);
    if (!range_.high || longest > shortest + 1)
      found.push_back("[1-9] " + repeated("[0-9]", shortest, longest - 2) + " " + free_from(-1));
    return found;
  }

 private:
  std::string free_from(int place) const {
    if (place >= 0) return repeated("[0-9]", place + 1, place + 1) + " " + free_from(-1);
    if (decimals_ < 0) return kNothing;
    const int left = decimals_ + place + 1;
    const std::string digits = decimals_ == kAnyDecimals ? "[0-9]+"
                               : left > 0                ? repeated("[0-9]", 1, left) + R"( "0"*)"
                                                         : R"("0"+)";
    return fmt::format("({}{})?", place == -1 ? R"("." )" : "", digits);
  }

  // The digits from that power of ten down. `at_low` and `at_high` say whether those before equal a bound's.
  std::optional<std::string> from(int place, bool at_low, bool at_high, bool leads = false) {
    const bool low_ended = at_low && place < range_.low.lowest_place();
    const bool high_ended = at_high && place < range_.high->lowest_place();
    if (low_ended && range_.low.inclusive) at_low = false;
    if (high_ended && !range_.high->inclusive) return std::nullopt;
    if (!at_low && !at_high && !leads) return free_from(place);
    const std::string point = place == -1 ? R"("." )" : "";
    Choices found;
    if (place < 0 && !at_low) found.emplace_back(kNothing);
    if (place < 0 && (high_ended || -place > decimals_)) {
      if (!at_low && decimals_ >= 0) found.push_back(point + R"("0"+)");
    } else if (place < 0 && low_ended && !at_high && decimals_ == kAnyDecimals) {
      found.push_back(point + R"("0"* [1-9] [0-9]*)");
    } else {
      add_digits(place, at_low, at_high, leads, found);
    }
    return found.empty() ? std::nullopt : std::optional(ebnf_.rule(either(found)));
  }

  void add_digits(int place, bool at_low, bool at_high, bool leads, Choices& found) {
    const char least = at_low ? range_.low.digit_at(place) : leads ? '1' : '0';
    const char most = at_high ? range_.high->digit_at(place) : '9';
    for (char first = least, last = 0; first <= most; first = static_cast<char>(last + 1)) {
      const bool stays_low = at_low && first == least;
      const bool stays_high = at_high && first == most;
      last = stays_low || stays_high ? first : static_cast<char>(most - (at_high ? 1 : 0));
      if (const auto rest = from(place - 1, stays_low, stays_high))
        found.push_back(fmt::format("{}[{}-{}] {}", place == -1 ? R"("." )" : "", first, last, *rest));
    }
  }

  Ebnf& ebnf_;
  const SizeRange& range_;
  int decimals_;
};

std::string exponents(Ebnf& ebnf, int least, int most) {
  Choices signed_digits;
  const auto add = [&](const char* sign, int first, int last) {
    if (first > last) return;
    const SizeRange range{SizeBound::of(first), SizeBound::of(last)};
    signed_digits.push_back(
        fmt::format(R"({} "0"? {})", sign, either(PlainDigits(ebnf, range, -1).choices())));
  };
  add(R"("-")", std::max(1, -most), -least);
  add(R"("+"?)", std::max(0, least), most);
  return ebnf.rule("[eE] " + either(signed_digits));
}

// Spellings such as 2.5e-7 and 0.25e-6.
void add_exponent_forms(Ebnf& ebnf, const SizeRange& range, Choices& found) {
  if (range.high && range.high->is_zero()) return;
  const int first = range.low.is_zero() ? kLeastExponent - 1 : range.low.magnitude;
  const int last = range.high ? range.high->magnitude : kMostExponent + 1;
  for (const int lead : {0, -1}) {
    const auto add = [&](int least, int most) {
      SizeRange mantissa{{"1", lead}, SizeBound{"1", lead + 1, false}};
      if (least == first) mantissa.low = {range.low.digits, lead, range.low.inclusive};
      if (most == last) mantissa.high = {range.high->digits, lead, range.high->inclusive};
      if (const Choices digits = PlainDigits(ebnf, mantissa, kAnyDecimals).choices(); !digits.empty())
        found.push_back(either(digits) + " " + exponents(ebnf, least - lead, most - lead));
    };
    if (first + 1 < last) add(first + 1, last - 1);
    if (!range.low.is_zero() && first <= last) add(first, first);
    if (range.high && first < last) add(last, last);
  }
}

Choices sizes(Ebnf& ebnf, const SizeRange& range, int decimals) {
  if (range.low.is_zero() && range.low.inclusive && !range.high && decimals == kAnyDecimals)
    return {ebnf.rule(
        R"(("0" | [1-9] [0-9]*) ("." [0-9]+)? ([eE] [+\-]? [0-2]? [0-9]? [0-9] | [eE] [+\-]? "3" [0-2] [0-9])?)")};
  Choices found = PlainDigits(ebnf, range, decimals).choices();
  // Python writes an exponent below 0.0001.
  if (decimals > 4) add_exponent_forms(ebnf, range, found);
  return found;
}

// The range of sizes on one side of zero, if it has any. `sign` is 1 or -1.
std::optional<SizeRange> side_of(const nlohmann::ordered_json& schema, int sign) {
  SizeRange range;
  for (const bool lower : {true, false}) {
    const char* inclusive = lower ? "minimum" : "maximum";
    const char* exclusive = lower ? "exclusiveMinimum" : "exclusiveMaximum";
    if (!schema.contains(inclusive) && !schema.contains(exclusive)) continue;
    const auto& bound = schema[schema.contains(inclusive) ? inclusive : exclusive];
    const double size = sign * bound.get<double>();
    if (lower == (sign > 0)) {
      if (size >= 0) range.low = SizeBound::of(bound, schema.contains(inclusive));
    } else if (size < 0 || (size == 0 && sign < 0)) {
      return std::nullopt;
    } else {
      range.high = SizeBound::of(bound, schema.contains(inclusive));
    }
  }
  return range;
}

// The digits of a positive multiple. Each rule stands for a remainder.
std::string multiples(Ebnf& ebnf, int divisor) {
  Choices names(divisor);
  for (std::string& name : names) name = ebnf.declare();
  const auto digits_after = [&](int remainder, int first_digit) {
    Choices found;
    for (int digit = first_digit; digit < 10; ++digit)
      found.push_back(fmt::format(R"("{}" {})", digit, names[(10 * remainder + digit) % divisor]));
    return either(found);
  };
  for (int remainder = 0; remainder < divisor; ++remainder)
    ebnf.define(names[remainder], digits_after(remainder, 0) + (remainder == 0 ? R"( | "")" : ""));
  return digits_after(0, 1);
}

// Nothing if the range is too wide to list, and does not start at zero.
std::optional<Choices> multiples_within(Ebnf& ebnf, const SizeRange& range, int divisor) {
  const auto value_of = [](const SizeBound& bound) {
    return std::stod(fmt::format("0.{}e{}", bound.digits, bound.magnitude + 1));
  };
  const double low = value_of(range.low);
  const double first =
      (range.low.inclusive ? std::ceil(low / divisor) : std::floor(low / divisor) + 1) * divisor;
  Choices found;
  if (!range.high) {
    if (first > divisor) return std::nullopt;
    if (first == 0) found.emplace_back(R"("0")");
    found.push_back(multiples(ebnf, divisor));
    return found;
  }
  const double high = value_of(*range.high);
  if (high - first > kMaxListedMultiples * divisor || high > 1e15) return std::nullopt;
  for (auto value = static_cast<int64_t>(first); value < high || (value == high && range.high->inclusive);
       value += divisor)
    found.push_back(literal(std::to_string(value)));
  return found;
}

}  // namespace

std::string number_rule(Ebnf& ebnf, const nlohmann::ordered_json& schema) {
  const bool whole = schema["type"] == "integer";
  const double divisor = schema.value("multipleOf", 0.0);
  const int decimals = whole          ? -1
                       : divisor == 0 ? kAnyDecimals
                                      : std::max(0, -SizeBound::of(divisor).lowest_place());
  const bool by_remainder = divisor > 1 && divisor <= kMaxDivisor && divisor == std::floor(divisor);
  Choices sides;
  for (const int sign : {1, -1}) {
    const std::optional<SizeRange> range = side_of(schema, sign);
    if (!range) continue;
    const auto exact =
        by_remainder ? multiples_within(ebnf, *range, static_cast<int>(divisor)) : std::nullopt;
    const Choices found = exact ? *exact : sizes(ebnf, *range, decimals);
    if (!found.empty())
      sides.push_back((sign < 0 ? R"("-" )" : "") + either(found) +
                      (exact && !whole ? R"( ("." "0"+)?)" : ""));
  }
  if (sides.empty()) throw InputError("no number meets a schema's bounds and multipleOf together");
  return ebnf.rule(either(sides));
}

}  // namespace lorafleet::text
