// Translates between the scheduler's steps and a back end's batches.
#pragma once

#include <unordered_map>

#include "kernels/batch.h"
#include "messages/steps.gen.h"

namespace lorafleet::worker {

using Residents = std::unordered_map<messages::ResidentId, const kernels::ResidentAdapter*>;

kernels::Batch batch_of(const messages::Step& step, const Residents& residents);

// `tokens` has one entry for each of the batch's logit rows.
messages::StepResult result_of(const messages::Step& step, std::vector<model::ScoredToken> tokens);

}  // namespace lorafleet::worker
