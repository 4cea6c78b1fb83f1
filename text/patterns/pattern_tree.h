// Reads a JSON schema's `pattern`, which PCRE2 has already found well-formed.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "text/patterns/char_set.h"

namespace lorafleet::text {

struct PatternTree {
  enum class Kind : uint8_t { kSequence, kChoice, kRepetition, kCharacter, kStart, kEnd };

  Kind kind = Kind::kSequence;
  std::vector<PatternTree> parts;
  CharSet characters;
  int least = 0;
  int most = -1;  // Negative for no limit.
};

// The tree matches all that the pattern does. It matches more where the pattern needs more than a finite
// automaton, as a lookahead does, or a class of very many ranges.
PatternTree parse_pattern(std::string_view pattern);

}  // namespace lorafleet::text
