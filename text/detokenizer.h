// Decodes a stream of tokens piece by piece.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "text/tokenizer.h"

namespace lorafleet::text {

// Every piece is valid UTF-8. With no prompt, the pieces and finish() add up to decode() of all the tokens.
// After a prompt they are the text that continues it: a SentencePiece token keeps its leading space.
// One thread at a time; it shares the tokenizer's tables, so it may outlive the Tokenizer.
class Detokenizer {
 public:
  Detokenizer(const Tokenizer& tokenizer, SkipSpecial skip_special, std::span<const int32_t> prompt = {});
  Detokenizer(Detokenizer&&) noexcept;
  Detokenizer& operator=(Detokenizer&&) noexcept;
  ~Detokenizer();

  // The text that this token completes; empty while a character is unfinished.
  std::string push(int32_t id);
  std::string push_even_if_special(int32_t id);
  // What was still held back, with U+FFFD for an unfinished character.
  std::string finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace lorafleet::text
