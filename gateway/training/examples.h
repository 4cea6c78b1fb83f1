// Turns a line of a data file into what a model learns from.
#pragma once

#include "gateway/api/field.h"
#include "gateway/models/served_model.h"
#include "messages/runs.h"

namespace lorafleet::gateway {

// A line has `messages`, or a `prompt` and a `completion`, or a `text`. It gives one sequence, or one for
// each turn if the template rewrites earlier turns. Throws InputError.
std::vector<messages::TrainingSequence> sequences_of(const Field& line, const ServedModel& model);

}  // namespace lorafleet::gateway
