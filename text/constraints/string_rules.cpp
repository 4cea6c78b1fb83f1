// Each state of an automaton is a rule that ends in the next one, so that xgrammar can settle nearly every
// token when it compiles.
#include "text/constraints/string_rules.h"

#include <fmt/format.h>

#include <functional>

#include "base/error.h"
#include "base/strings/utf8.h"

namespace lorafleet::text {
namespace {

// Each count is a state, whose mask takes a pass over the vocabulary.
constexpr int kMaxCountedLength = 32;
constexpr size_t kMaxStatesWithLength = 256;
constexpr size_t kMaxStatesOfPatterns = 2048;

CharSet plain_characters(char quote) { return ~(CharSet(0, 0x1F) | CharSet::of(std::string{quote, '\\'})); }

using SpellRange = std::function<std::string(uint32_t first, uint32_t last)>;

// The numbers from `first` to `last`, each as its quotient by `unit` and then its remainder.
std::string in_two_parts(uint32_t first, uint32_t last, uint32_t unit, const SpellRange& head,
                         const SpellRange& tail) {
  std::vector<std::string> choices;
  while (first <= last) {
    const bool whole = first % unit == 0 && last - first >= unit - 1;
    const uint32_t end =
        whole ? (last + 1) / unit * unit - 1 : std::min(last, first / unit * unit + unit - 1);
    choices.push_back(head(first / unit, end / unit) + " " + tail(first % unit, end % unit));
    first = end + 1;
  }
  return either(choices);
}

std::string hex_digits(uint32_t first, uint32_t last, int digits) {
  if (digits > 1) {
    return in_two_parts(
        first, last, 1U << 4 * (digits - 1), [](auto a, auto b) { return hex_digits(a, b, 1); },
        [digits](auto a, auto b) { return hex_digits(a, b, digits - 1); });
  }
  std::string letters;
  for (uint32_t digit = first; digit <= last; ++digit) letters += fmt::format("{0:x}{0:X}", digit);
  return one_of(CharSet::of(letters));
}

// What follows \u. Beyond the first plane that is a pair of surrogates.
std::vector<std::string> code_escapes(const CharSet& characters) {
  std::vector<std::string> choices;
  const CharSet first_plane = characters & CharSet(0, 0xFFFF) & ~CharSet(0xD800, 0xDFFF);
  for (const auto& [first, last] : first_plane.ranges()) choices.push_back(hex_digits(first, last, 4));
  const CharSet beyond = characters & ~CharSet(0, 0xFFFF);
  for (const auto& [first, last] : beyond.ranges()) {
    choices.push_back(in_two_parts(
        first - 0x10000, last - 0x10000, 0x400,
        [](auto a, auto b) { return hex_digits(0xD800 + a, 0xD800 + b, 4); },
        [](auto a, auto b) { return literal("\\u") + " " + hex_digits(0xDC00 + a, 0xDC00 + b, 4); }));
  }
  return choices;
}

// Nothing for a schema with no pattern and a long limit.
std::optional<Automaton> automaton_of(const nlohmann::ordered_json& schema) {
  const int least = schema.value("minLength", 0);
  const int most = schema.value("maxLength", -1);
  const bool counted = std::max(least, most) <= kMaxCountedLength;
  if (!counted && !schema.contains("patterns")) return std::nullopt;
  Automaton allowed = automaton_of_length(0, -1);
  for (const auto& pattern : schema.value("patterns", nlohmann::ordered_json::array())) {
    if (const std::optional<Automaton> own = automaton_of_pattern(pattern.get<std::string>()))
      allowed = intersection(allowed, *own, kMaxStatesOfPatterns).value_or(allowed);
  }
  for (const Automaton& length : {automaton_of_length(std::min(least, kMaxCountedLength), -1),
                                  automaton_of_length(0, most <= kMaxCountedLength ? most : -1)})
    allowed = intersection(allowed, length, kMaxStatesWithLength).value_or(allowed);
  if (allowed.states.empty())
    throw InputError("no string meets a schema's pattern, format and length together");
  return allowed;
}

// Texts that differ from some names. A text follows the names character by character, until it leaves them
// all.
struct TextsExcept {
  static constexpr size_t kMaxNameBytes = 64;

  // `names` holds what is left of each after the characters so far.
  std::string after(const StringRules::Names& names, const CharSet& next, bool may_end) const {
    std::map<uint32_t, StringRules::Names> by_character;
    for (const std::string& name : names) {
      if (name.empty() || name.size() > kMaxNameBytes) continue;
      size_t length = 0;
      const uint32_t character = next_character(name, length);
      if (next.contains(character)) by_character[character].insert(name.substr(length));
    }
    std::vector<std::string> choices;
    if (may_end && !names.contains("")) choices.push_back(end);
    CharSet leaving = next;
    for (const auto& [character, rests] : by_character) {
      leaving = leaving & ~CharSet(character, character);
      choices.push_back(one_of(CharSet(character, character)) + " " + after(rests, later, true));
    }
    // Each distinct rule costs a pass over the tokens that it allows, and this split makes most of them
    // recur.
    for (const CharSet& part : {leaving & CharSet('a', 'z'), leaving & ~CharSet('a', 'z')}) {
      if (!part.empty()) choices.push_back(ebnf.rule(one_of(part) + " " + rest));
    }
    if (!escape.empty()) choices.push_back(ebnf.rule(escape + " " + rest));
    return ebnf.rule(either(choices));
  }

  Ebnf& ebnf;
  CharSet later;
  std::string rest;  // Any further characters, and the end.
  std::string end;
  std::string escape;
};

}  // namespace

std::string StringRules::quoted_except(const Names& names, char quote) {
  const std::string mark = literal({&quote, 1});
  const TextsExcept texts{ebnf_, plain_characters(quote), rest_of_string(quote), mark,
                          escapes(CharSet::all(), quote)};
  return mark + " " + texts.after(names, texts.later, true);
}

std::string StringRules::word_except(const Names& names, const CharSet& first, const CharSet& later,
                                     std::string_view end) {
  const std::string rest = ebnf_.rule(fmt::format("{}* {}", one_of(later), literal(end)));
  return TextsExcept{ebnf_, later, rest, literal(end)}.after(names, first, false);
}

std::string StringRules::quoted(const nlohmann::ordered_json& schema, char quote) {
  std::string& name = by_schema_[{schema.dump(), quote}];
  if (!name.empty()) return name;
  const std::string mark = literal({&quote, 1});
  const std::optional<Automaton> automaton = automaton_of(schema);
  return name = mark + " " +
                (automaton ? follow(*automaton, quote, mark, rest_of_string(quote))
                           : long_string(schema.value("minLength", 0), schema.value("maxLength", -1), quote));
}

std::string StringRules::raw(const nlohmann::ordered_json& schema, std::string_view end) {
  const std::string_view marker = end.substr(end.find_first_not_of('\n'));
  const std::string any_text = ebnf_.rule(fmt::format("TagDispatch(excludes=({},))", literal(marker)));
  const std::string rest = ebnf_.rule(any_text + " " + literal(marker));
  const std::optional<Automaton> automaton = automaton_of(schema);
  return automaton ? follow(*automaton, 0, literal(end), rest) : rest;
}

// Any characters, and the closing quote.
std::string StringRules::rest_of_string(char quote) {
  std::string& name = rests_[quote];
  if (!name.empty()) return name;
  name = ebnf_.declare();
  // The lookahead spares a check at run time of the tokens that have anything else after a quote.
  ebnf_.define(name, fmt::format("{1} | {2} {0} | {3} {0} (={4})", name, literal({&quote, 1}),
                                 one_of(plain_characters(quote)), escapes(CharSet::all(), quote),
                                 one_of(CharSet::of(" \n\r\t,:}])<"))));
  return name;
}

// Empty if none of the characters is ever written with an escape.
std::string StringRules::escapes(const CharSet& characters, char quote) {
  constexpr std::string_view kMeant = "\"\\\b\f\n\r\t/'";
  constexpr std::string_view kWritten = "\"\\bfnrt/'";
  // Where only some of ASCII is allowed, as in a date, what needs no escape gets none.
  const CharSet escaped = characters.contains(CharSet::kLast)
                              ? characters
                              : characters & ~(plain_characters(quote) & CharSet(0, '~'));
  std::string letters;
  for (size_t i = 0; i < kMeant.size(); ++i) {
    if (escaped.contains(kMeant[i]) && (kMeant[i] != '\'' || quote == '\'')) letters += kWritten[i];
  }
  std::vector<std::string> choices;
  if (!letters.empty()) choices.push_back(one_of(CharSet::of(letters)));
  if (const auto codes = code_escapes(escaped); !codes.empty())
    choices.push_back(literal("u") + " " + either(codes));
  return choices.empty() ? "" : literal("\\") + " " + ebnf_.rule(either(choices));
}

// xgrammar counts a run of one class quickly if one fixed byte follows it, but never a mix with escapes. So
// the count ends at the first escape.
std::string StringRules::long_string(int least, int most, char quote) {
  const std::string plain = one_of(plain_characters(quote));
  return ebnf_.rule(fmt::format("{} {} | {} {} {}", repeated(plain, least, most), literal({&quote, 1}),
                                repeated(plain, 0, most - 1), escapes(CharSet::all(), quote),
                                rest_of_string(quote)));
}

// Rules are made from the last state to the first, so that strings which end alike share them. Only a state
// that an edge leads back to needs its name in advance.
std::string StringRules::follow(const Automaton& automaton, char quote, const std::string& end,
                                const std::string& if_free) {
  const int count = std::ssize(automaton.states);
  std::vector<std::string> names(count);
  for (int index = 0; index < count; ++index) {
    const Automaton::State& state = automaton.states[index];
    if (state.accepts && state.edges.size() == 1 && state.edges[0].to == index &&
        state.edges[0].characters == ~CharSet(0xD800, 0xDFFF))
      names[index] = if_free;
    for (const auto& [characters, to] : state.edges) {
      if (to <= index && names[to].empty()) names[to] = ebnf_.declare();
    }
  }
  for (int index = count; index-- > 0;) {
    if (names[index] == if_free) continue;
    std::vector<std::string> choices;
    if (automaton.states[index].accepts) choices.push_back(end);
    for (const auto& [characters, to] : automaton.states[index].edges) {
      const CharSet plain = characters & (quote != 0 ? plain_characters(quote) : CharSet(1, CharSet::kLast));
      if (!plain.empty()) choices.push_back(one_of(plain) + " " + names[to]);
      if (const std::string escape = quote != 0 ? escapes(characters, quote) : ""; !escape.empty())
        choices.push_back(escape + " " + names[to]);
    }
    if (names[index].empty()) {
      names[index] = ebnf_.rule(either(choices));
    } else {
      ebnf_.define(names[index], either(choices));
    }
  }
  return names[0];
}

}  // namespace lorafleet::text
