// The calls of the training service: see runs.capnp.
#pragma once

#include "messages/decode.h"
#include "messages/runs.gen.h"

namespace lorafleet::messages {

inline int64_t steps_per_epoch(const SupervisedJob& job) {
  return (job.examples + job.batch_size - 1) / job.batch_size;
}

// Each step learns and updates. Each epoch ends by scoring the validation examples, and the job by
// publishing.
inline int64_t operations_per_epoch(const SupervisedJob& job) { return 2 * steps_per_epoch(job) + 1; }

// How many updates are among a job's first `operations`.
inline int64_t steps_among(const SupervisedJob& job, int64_t operations) {
  return operations / operations_per_epoch(job) * steps_per_epoch(job) +
         operations % operations_per_epoch(job) / 2;
}

}  // namespace lorafleet::messages
