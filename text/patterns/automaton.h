// The texts that some patterns and a length allow, as a deterministic automaton over characters.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "text/patterns/char_set.h"

namespace lorafleet::text {

// It starts in state 0. From every state some text is accepted, so one with no state accepts none.
struct Automaton {
  struct Edge {
    CharSet characters;
    int to = 0;
  };
  struct State {
    bool accepts = false;
    std::vector<Edge> edges;
  };

  std::vector<State> states;
};

// The texts in which the pattern matches somewhere. Nothing if that takes too many states.
std::optional<Automaton> automaton_of_pattern(std::string_view pattern);
// A negative `most` is no limit.
Automaton automaton_of_length(int least, int most);
// The texts that both accept. Nothing if that takes more than `most_states`.
std::optional<Automaton> intersection(const Automaton& first, const Automaton& second, size_t most_states);

}  // namespace lorafleet::text
