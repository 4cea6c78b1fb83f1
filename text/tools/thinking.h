// Splits a reply into the model's thinking and its answer, as it arrives. How it is cut into pieces changes
// nothing.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "text/tools/call_format.h"

namespace lorafleet::text {

struct Thinking {
  ThinkingFormat format;
  bool opened = false;        // The prompt has opened the block. Otherwise the reply may, at its very start.
  std::optional<int> budget;  // In tokens.
};

// Nothing if the reply can hold no thinking. `begun` is the text of a message that the reply continues.
std::optional<Thinking> thinking_after(const ThinkingFormat& format, std::string_view prompt,
                                       std::string_view begun);

// The markers, and the line ends beside them, belong to neither part.
class ThinkingSplitter {
 public:
  explicit ThinkingSplitter(const Thinking& thinking)
      : format_(thinking.format), state_(thinking.opened ? State::kOpened : State::kStart) {}

  // These return the next text of the answer.
  std::string push(std::string_view piece);
  std::string finish();

  std::string take_thought();  // What is new since the last call.

 private:
  enum class State : uint8_t { kStart, kOpened, kThinking, kClosed, kBeforeAnswer, kAnswer };

  void think();
  std::string take_answer();

  ThinkingFormat format_;
  State state_;
  std::string held_;
  std::string thought_;
};

}  // namespace lorafleet::text
