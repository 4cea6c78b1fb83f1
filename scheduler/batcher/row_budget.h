// Decides whose rows go into the next step.
#pragma once

#include "scheduler/batcher/admitter.h"

namespace lorafleet::scheduler {

// The most rows that throttled lanes give a step, so that another tenant's new request waits only briefly.
int short_step_rows(int max_rows);

// Counts the rows as served to their lanes.
void fill_step(StepBuilder& builder, Admitter& admitter, bool other_step_in_flight);

}  // namespace lorafleet::scheduler
