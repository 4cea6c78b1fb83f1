// The rules for a string under its screened schema.
#pragma once

#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <string>

#include "text/constraints/ebnf.h"
#include "text/patterns/automaton.h"
#include "text/patterns/char_set.h"

namespace lorafleet::text {

// Where patterns and lengths take too many states, the rules admit more. Both throw InputError if no string
// can match.
class StringRules {
 public:
  using Names = std::set<std::string>;

  explicit StringRules(Ebnf& ebnf) : ebnf_(ebnf) {}

  // In these quotes, with JSON's escapes.
  std::string quoted(const nlohmann::ordered_json& schema, char quote);
  // With no quotes or escapes, and then `end`.
  std::string raw(const nlohmann::ordered_json& schema, std::string_view end);

  // Any string but these. Like the next, it admits a long one, and one that is written with escapes.
  std::string quoted_except(const Names& names, char quote);
  // Any word but these, and then `end`. Its first character is one of `first`, and the rest are of `later`.
  std::string word_except(const Names& names, const CharSet& first, const CharSet& later,
                          std::string_view end);

 private:
  std::string rest_of_string(char quote);
  std::string escapes(const CharSet& characters, char quote);
  std::string long_string(int least, int most, char quote);
  // A quote of 0 means raw. `if_free` stands for the state in which any text may follow.
  std::string follow(const Automaton& automaton, char quote, const std::string& end,
                     const std::string& if_free);

  Ebnf& ebnf_;
  std::map<char, std::string> rests_;
  std::map<std::pair<std::string, char>, std::string> by_schema_;
};

}  // namespace lorafleet::text
