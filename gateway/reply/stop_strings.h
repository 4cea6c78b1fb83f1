// Finds stop strings in text that arrives in pieces, and holds back what may be the start of one.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lorafleet::gateway {

class StopStrings {
 public:
  // `stops` are not empty, and outlive this. With `keep_stop`, the text ends after a stop string, not before.
  StopStrings(std::span<const std::string> stops, bool keep_stop) : stops_(stops), keep_stop_(keep_stop) {}

  // Returns the text that is safe to show. The stop string that ends first wins, and of those the longest.
  std::string push(std::string_view piece);
  // The same for a special token that is skipped: its text can be part of a stop string, but is otherwise not
  // shown.
  std::string push_hidden(std::string_view token);
  // The same as push(), but a stop string that ends in `piece` is ordinary text.
  std::string pass(std::string_view piece);
  // What is held back, once no more text follows.
  std::string flush();

  const std::string* found() const { return found_; }

 private:
  std::string release();
  std::string take(size_t bytes);

  std::span<const std::string> stops_;
  bool keep_stop_;
  std::string held_;
  std::vector<bool> hidden_;  // By byte of `held_`, up to the last that is hidden.
  const std::string* found_ = nullptr;
};

}  // namespace lorafleet::gateway
