// Checks regular expressions and grammars before xgrammar sees them. All throw InputError with the cause.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace lorafleet::text {

// Returns the same pattern without the anchors that a whole match implies, and with plain groups.
std::string screen_pattern(std::string_view pattern);

// EBNF or Lark. Only its nesting and counts are checked: its syntax is, when it is compiled.
void screen_grammar(std::string_view grammar);

// The EBNF of exactly one of `choices`.
std::string choice_grammar(std::span<const std::string> choices);

}  // namespace lorafleet::text
