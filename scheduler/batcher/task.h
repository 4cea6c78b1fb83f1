// What a request asks of the model. The batcher's rules that differ between kinds of request are all here.
#pragma once

#include "scheduler/request.h"

namespace lorafleet::scheduler {

enum class Task : uint8_t {
  kGenerate,  // It may score its prompt first.
  kScore,     // It only reports the log-probabilities of its prompt.
  kPool,      // It only reports a sum of its prompt's final hidden states.
};

Task task_of(const Request& request);

// In both of these, steps in flight will draw `unconfirmed` more tokens for the request.

// How many of its positions must be computed before it needs another step's result.
int positions_wanted(const Request& request, int unconfirmed);

// Which of those positions go through the head: each from `first_scored` on. Those from `first_drawn` on draw
// a token, and the others score the token that follows them.
struct HeadRows {
  int first_scored = 0;
  int first_drawn = 0;
};

HeadRows head_rows(const Request& request, int unconfirmed);

}  // namespace lorafleet::scheduler
