// Runs each slot's matcher beside the steps: it takes a token as soon as that is drawn, and finds the next
// mask while the next forward pass runs.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "model/sampling.h"
#include "text/constraints/grammar.h"

namespace lorafleet::worker {

class SlotMatcher;  // A choice's Lookahead, and the job that it waits for.

// The processor time that all choices of one request may spend on masks. Only MaskThreads changes it.
struct MaskAllowance {
  static constexpr std::chrono::nanoseconds kMost = std::chrono::milliseconds(500);

  std::chrono::nanoseconds left = kMost;
  int64_t choices = 0;
  bool slow = false;  // Its last mask was, so no step waits for its next.
};

// A choice's time in a slot, from one opening to the next. Only MaskThreads changes it.
struct SlotStay {
  std::shared_ptr<SlotMatcher> matcher;
  std::optional<int> sat_out_at;  // From this position on, its draws are void.
};

// For any thread. An ambiguous grammar can take any time over a mask. Such a row sits out the step, and its
// mask is found at a low priority. A request that exceeds its allowance fails.
class MaskThreads {
 public:
  struct Draw {
    std::shared_ptr<SlotStay> stay;
    int position = 0;                  // Of the token.
    std::function<void()> when_ready;  // Called once the mask is found, if the row sits out for it.
    std::vector<model::Token> draft;   // For `position` and on. Each adds a row.
  };

  MaskThreads();
  MaskThreads(const MaskThreads&) = delete;
  MaskThreads& operator=(const MaskThreads&) = delete;
  ~MaskThreads();

  // Starts on the mask that follows the tokens `generated`, which is for the token at `position`. If the
  // choice sat out for that mask in its `last` stay, it goes on from there.
  std::shared_ptr<SlotStay> open(std::shared_ptr<const text::Grammar> grammar,
                                 std::vector<model::Token> stop_tokens, std::vector<model::Token> generated,
                                 int position, std::shared_ptr<MaskAllowance> allowance,
                                 const SlotStay* last);
  // Call it as soon as the draw is known, so that its draft's masks are found beside the forward pass.
  void expect(const Draw& draw, bool wants_forced);
  // Blocks until the step before has ended, and then only briefly. Each draw's masks last until advance(). A
  // draft may lack its later ones. There are none for a row that sits out, or if the matcher has ended.
  std::vector<std::span<const std::vector<uint32_t>>> await_masks(std::span<const Draw> draws);
  // Takes the tokens that were drawn under those masks, and drops those that had none. It may replace them by
  // one of model/constraint_failure.h.
  void advance(const Draw& draw, std::vector<model::ScoredToken>& tokens);
  // After advance(): the tokens that each draw's grammar forces next, if they are found in a moment.
  std::vector<std::vector<model::Token>> await_forced(std::span<const Draw> draws);
  // No token will come: nothing waits for the matcher from now on, and it starts on no more masks.
  void abandon(const SlotStay& stay);

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
};

}  // namespace lorafleet::worker
