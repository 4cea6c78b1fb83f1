// Whatever may yet turn out to be a marker is held back.
#include "text/tools/thinking.h"

#include <utility>

namespace lorafleet::text {
namespace {

// Where the end of `text` is `marker` or its beginning; otherwise the size of `text`.
size_t start_of_possible(std::string_view text, std::string_view marker) {
  size_t start = text.size() - std::min(text.size(), marker.size());
  while (!marker.starts_with(text.substr(start))) ++start;
  return start;
}

}  // namespace

std::optional<Thinking> thinking_after(const ThinkingFormat& format, std::string_view prompt,
                                       std::string_view begun) {
  const size_t start = prompt.rfind(begun);
  if (begun.find(format.closing) != begun.npos) return std::nullopt;
  if (begun.find(format.opening) != begun.npos) return Thinking{format, true};
  prompt = prompt.substr(0, start);
  prompt = prompt.substr(0, prompt.find_last_not_of(" \n") + 1);
  if (prompt.ends_with(format.opening)) return Thinking{format, true};
  // Harmony's closing is also what begins every turn.
  const bool is_over = prompt.ends_with(format.closing) && !format.always_opens_answer;
  return begun.empty() && !is_over ? std::optional(Thinking{format}) : std::nullopt;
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
      state_ = State::kBeforeAnswer;
    }
  }
  const auto skip_line_ends = [this](State from, State to) {
    if (state_ == from && !held_.erase(0, held_.find_first_not_of('\n')).empty()) state_ = to;
  };
  skip_line_ends(State::kOpened, State::kThinking);
  if (state_ == State::kThinking) think();
  skip_line_ends(State::kClosed, State::kBeforeAnswer);
  if (state_ == State::kBeforeAnswer && held_.starts_with(format_.answer_opening)) {
    held_.erase(0, format_.answer_opening.size());
    state_ = State::kAnswer;
  } else if (state_ == State::kBeforeAnswer && !format_.answer_opening.starts_with(held_)) {
    format_.answer_closing = {};
    state_ = State::kAnswer;
  }
  return state_ == State::kAnswer ? take_answer() : "";
}

std::string ThinkingSplitter::take_answer() {
  const size_t end = start_of_possible(held_, format_.answer_closing);
  std::string answer = held_.substr(0, end);
  held_.erase(0, end);
  return answer;
}

void ThinkingSplitter::think() {
  const size_t closing = held_.find(format_.closing);
  size_t end = closing == held_.npos ? start_of_possible(held_, format_.closing) : closing;
  while (end > 0 && held_[end - 1] == '\n') --end;
  thought_.append(held_, 0, end);
  held_.erase(0, closing == held_.npos ? end : closing + format_.closing.size());
  if (closing != held_.npos) state_ = State::kClosed;
}

std::string ThinkingSplitter::finish() {
  // What is held of Harmony's markers is whole special tokens, and never text.
  if (format_.always_opens_answer && held_.find("<|") != held_.npos) held_.clear();
  if (std::exchange(state_, State::kAnswer) == State::kThinking) thought_ += std::exchange(held_, {});
  if (held_ == format_.answer_closing) held_.clear();
  return std::exchange(held_, {});
}

std::string ThinkingSplitter::take_thought() { return std::exchange(thought_, {}); }

}  // namespace lorafleet::text
