// Runs each slot's matcher beside the steps: it takes a token as soon as that is drawn, and finds the next
// mask while the next forward pass runs.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "model/sampling.h"
#include "text/constraints/grammar.h"

namespace lorafleet::worker {

// One request's stay in one slot.
class SlotMatcher;

// For any thread. An ambiguous grammar can take any time over a mask, so each matcher has an allowance of
// processor time. A matcher that exceeds it fails, and its thread is abandoned and replaced.
class MaskThreads {
 public:
  MaskThreads();
  MaskThreads(const MaskThreads&) = delete;
  MaskThreads& operator=(const MaskThreads&) = delete;
  ~MaskThreads();

  // Starts on the mask that follows the tokens `generated`, which is for the token at `position`.
  std::shared_ptr<SlotMatcher> open(std::shared_ptr<const text::Grammar> grammar,
                                    std::vector<model::Token> stop_tokens,
                                    std::vector<model::Token> generated, int position);
  // Blocks until the mask for `position` is ready; it lasts until advance(). Empty if the matcher has ended.
  std::span<const uint32_t> await_mask(SlotMatcher& slot, int position);
  // Takes the token that was drawn under that mask. Returns it, or one of model/constraint_failure.h.
  model::Token advance(const std::shared_ptr<SlotMatcher>& slot, model::Token token);
  // No token will come: nothing waits for the matcher from now on.
  void abandon(SlotMatcher& slot);

 private:
  struct Shared;
  std::shared_ptr<Shared> shared_;
};

}  // namespace lorafleet::worker
