// Matches stop strings across pieces.
#include "gateway/reply/stop_strings.h"

#include <algorithm>
#include <utility>

namespace lorafleet::gateway {

std::string StopStrings::push(std::string_view piece) {
  const size_t searched = held_.size();
  held_ += piece;
  size_t end = std::string::npos;
  for (const std::string& stop : stops_) {
    // Only a match that reaches into the new piece counts.
    const size_t start = held_.find(stop, searched - std::min(searched, stop.size() - 1));
    if (start == std::string::npos) continue;
    if (start + stop.size() < end || (start + stop.size() == end && stop.size() > found_->size())) {
      end = start + stop.size();
      found_ = &stop;
    }
  }
  if (found_ == nullptr) return release();
  const std::string before = take(end - found_->size());
  flush();
  return keep_stop_ ? before + *found_ : before;
}

std::string StopStrings::push_hidden(std::string_view token) {
  const auto holds_token = [&](const std::string& stop) { return stop.find(token) != stop.npos; };
  if (std::ranges::none_of(stops_, holds_token)) return "";
  hidden_.resize(held_.size());
  hidden_.resize(held_.size() + token.size(), true);
  return push(token);
}

std::string StopStrings::pass(std::string_view piece) {
  held_ += piece;
  return release();
}

std::string StopStrings::flush() { return take(held_.size()); }

// A stop string starts with a whole character, so the cut never splits one.
std::string StopStrings::release() {
  size_t safe = 0;
  for (; safe < held_.size(); ++safe) {
    const std::string_view tail = std::string_view(held_).substr(safe);
    const auto may_follow = [&](const std::string& stop) {
      return stop.size() > tail.size() && stop.starts_with(tail);
    };
    if (std::ranges::any_of(stops_, may_follow)) break;
  }
  return take(safe);
}

std::string StopStrings::take(size_t bytes) {
  std::string text;
  for (size_t i = 0; i < bytes; ++i) {
    if (i >= hidden_.size() || !hidden_[i]) text += held_[i];
  }
  held_.erase(0, bytes);
  hidden_.erase(hidden_.begin(), hidden_.begin() + std::min(bytes, hidden_.size()));
  return text;
}

}  // namespace lorafleet::gateway
