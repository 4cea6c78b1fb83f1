// Bounds the work and the stack of one rendering. Both are counted, not timed, so the outcome never varies.
#pragma once

#include <cstdint>
#include <string>

#include "text/jinja/nesting.h"
#include "text/jinja/value.h"

namespace lorafleet::text::jinja {

class Budget {
 public:
  void spend(uint64_t steps) {
    spent_ += steps;
    if (spent_ > kMaxSteps) fail("the template takes more than " + std::to_string(kMaxSteps) + " steps");
  }

  // For making or scanning `value`, without going into its parts.
  void spend_on_surface(const Value& value) {
    if (value.is(Kind::kString)) spend(value.bytes() / kBytesPerStep);
    if (value.has_items()) spend(value.as_items().size());
    if (value.is(Kind::kDict)) spend(value.as_dict().size());
  }

  void spend_on_whole(const Value& value) { spend(value.bytes() / kBytesPerStep); }

  // One step, one level deeper.
  [[nodiscard]] Nesting enter(int line) {
    line_ = line;
    spend(1);
    if (depth_ >= kMaxDepth) fail("the template recurses deeper than " + std::to_string(kMaxDepth));
    return Nesting(depth_);
  }

  // Of what was entered last.
  int line() const { return line_; }

 private:
  static constexpr uint64_t kMaxSteps = 30'000'000;
  static constexpr uint64_t kBytesPerStep = 16;
  static constexpr int kMaxDepth = 500;

  uint64_t spent_ = 0;
  int depth_ = 0;
  int line_ = 1;
};

}  // namespace lorafleet::text::jinja
