// The operations of a supervised job. They follow from its record and examples, so a replay gets the same.
#pragma once

#include "scheduler/training/records.h"

namespace lorafleet::scheduler {

// It rises over the first twentieth of the steps, and then falls in a line. Steps count from 1.
double rate_at(const messages::SupervisedJob& job, int64_t step);

class JobSchedule {
 public:
  messages::RunOperation operation(RunRecords& records, const StoredRun& run, int64_t number);

 private:
  int64_t epoch_ = -1;
  std::vector<int64_t> order_;  // Of the examples in that epoch.
};

}  // namespace lorafleet::scheduler
