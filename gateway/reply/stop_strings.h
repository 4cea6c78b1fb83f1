// Finds stop strings in text that arrives in pieces, and holds back what may be the start of one.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace lorafleet::gateway {

class StopStrings {
 public:
  // `stops` are not empty, and outlive this. With `keep_stop`, the text ends after a stop string, not before.
  StopStrings(std::span<const std::string> stops, bool keep_stop) : stops_(stops), keep_stop_(keep_stop) {}

  // Returns the text that is safe to show. The stop string that ends first wins, and of those the longest.
  std::string push(std::string_view piece);
  // The same, but a stop string that ends in `piece` is ordinary text.
  std::string pass(std::string_view piece);
  // What is held back, once no more text follows.
  std::string flush();

  const std::string* found() const { return found_; }

 private:
  std::string release();

  std::span<const std::string> stops_;
  bool keep_stop_;
  std::string held_;
  const std::string* found_ = nullptr;
};

}  // namespace lorafleet::gateway
