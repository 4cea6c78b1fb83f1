// Whatever may yet turn out to be a marker is held back.
#include "text/tools/thinking.h"

#include <utility>

namespace lorafleet::text {

std::optional<Thinking> thinking_after(const ThinkingFormat& format, std::string_view prompt,
                                       std::string_view begun) {
  const size_t start = prompt.rfind(begun);
  if (begun.find(format.closing) != begun.npos) return std::nullopt;
  if (begun.find(format.opening) != begun.npos) return Thinking{format, true};
  prompt = prompt.substr(0, start);
  prompt = prompt.substr(0, prompt.find_last_not_of(" \n") + 1);
  if (prompt.ends_with(format.opening)) return Thinking{format, true};
  return begun.empty() && !prompt.ends_with(format.closing) ? std::optional(Thinking{format}) : std::nullopt;
}

std::string ThinkingSplitter::push(std::string_view piece) {
  held_ += piece;
  if (state_ == State::kStart) {
    const size_t first = std::min(held_.find_first_not_of(" \n"), held_.size());
    const std::string_view start = std::string_view(held_).substr(first);
    if (start.starts_with(format_.opening)) {
      held_.erase(0, first + format_.opening.size());
      state_ = State::kOpened;
    } else if (!format_.opening.starts_with(start)) {
      state_ = State::kAnswer;
    }
  }
  const auto skip_line_ends = [this](State from, State to) {
    if (state_ == from && !held_.erase(0, held_.find_first_not_of('\n')).empty()) state_ = to;
  };
  skip_line_ends(State::kOpened, State::kThinking);
  if (state_ == State::kThinking) think();
  skip_line_ends(State::kClosed, State::kAnswer);
  return state_ == State::kAnswer ? std::exchange(held_, {}) : "";
}

void ThinkingSplitter::think() {
  const size_t closing = held_.find(format_.closing);
  size_t end = closing;
  if (closing == held_.npos) {
    end = held_.size() - std::min(held_.size(), format_.closing.size());
    while (!format_.closing.starts_with(std::string_view(held_).substr(end))) ++end;
  }
  while (end > 0 && held_[end - 1] == '\n') --end;
  thought_.append(held_, 0, end);
  held_.erase(0, closing == held_.npos ? end : closing + format_.closing.size());
  if (closing != held_.npos) state_ = State::kClosed;
}

std::string ThinkingSplitter::finish() {
  if (std::exchange(state_, State::kAnswer) == State::kThinking) thought_ += std::exchange(held_, {});
  return std::exchange(held_, {});
}

std::string ThinkingSplitter::take_thought() { return std::exchange(thought_, {}); }

}  // namespace lorafleet::text
