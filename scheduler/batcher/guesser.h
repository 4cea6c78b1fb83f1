// Guesses how a request goes on, from the place in its own tokens where their end has occurred before.
#pragma once

#include <span>
#include <vector>

#include "model/sampling.h"

namespace lorafleet::scheduler {

struct Guess {
  model::Token token = 0;
  double chance = 0;  // That it is right, if those before it are.
};

// A repeat of n tokens is taken to go on with a chance of n / (n + doubt). Each generated token adjusts the
// doubt, whether or not a step verified a guess for it. So guesses stop in free text, and start again in a
// quotation.
class Guesser {
 public:
  // Each call's `tokens` begin with those of the call before. Returns up to `count` guesses.
  std::vector<Guess> guess(std::span<const model::Token> tokens, int prompt_length, int count);

 private:
  void learn(bool was_right);
  void find_repeat(std::span<const model::Token> tokens);

  // A hash table of the pairs of neighbouring tokens, chained from the latest backwards. An entry is the
  // position after a pair, or 0.
  std::vector<int> latest_;
  std::vector<int> earlier_;  // By position.
  int seen_ = 0;
  int source_ = 0;  // The position after the earlier occurrence.
  int repeat_ = 0;  // Its length; 0 if there is none.
  double doubt_ = 3;
};

}  // namespace lorafleet::scheduler
