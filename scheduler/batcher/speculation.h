// Gives a step's decode rows drafts, while the step has rows to spare, and takes what it made of them.
#pragma once

#include "scheduler/batcher/admitter.h"

namespace lorafleet::scheduler {

// Call it once the step has all its other rows.
void add_drafts(StepBuilder& builder, Admitter& admitter);

// The request has just been given the `drawn` tokens that `run` yielded.
void on_verified(Admission& admission, const StepBuilder::Scheduled& run, int drawn);

}  // namespace lorafleet::scheduler
