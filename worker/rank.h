// The threads of one rank: one starts steps on the device, and one waits for them to end.
#pragma once

#include "messages/steps.h"
#include "worker/decoder.h"
#include "worker/job_thread.h"

namespace lorafleet::worker {

// The scheduler keeps at most two steps in flight, which is as many as a back end takes.
class Rank {
 public:
  using OnResult = std::function<void(messages::StepResult)>;

  Rank(Decoder& decoder, const OnFatal& on_fatal)
      : decoder_(decoder), waiter_(on_fatal), launcher_(on_fatal) {}

  // Never blocks. Results come in the order of the steps, on another thread.
  void run(messages::Step step, kernels::Batch batch, OnResult on_result);
  // Calls `then`, on the thread that starts steps, once all steps given so far have ended.
  void after_steps(std::function<void(Decoder&)> then);
  // Starts no more steps, and makes no more calls.
  void stop();

 private:
  Decoder& decoder_;
  JobThread waiter_;
  JobThread launcher_;
};

}  // namespace lorafleet::worker
