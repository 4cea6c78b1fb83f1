// Runs each step on all of this node's ranks, and ends the worker if one hangs.
#pragma once

#include <atomic>
#include <deque>

#include "messages/steps.gen.h"
#include "worker/engine/devices.h"
#include "worker/engine/pooling.h"
#include "worker/training/trainer.h"
#include "worker/watchdog.h"

namespace lorafleet::worker {

// The scheduler keeps at most two steps in flight, which is as many as a back end takes.
class StepRunner {
 public:
  using OnResult = std::function<void(messages::StepResult)>;

  // `shards` are loaded.
  StepRunner(RankDevices& shards, int pool_pages, std::chrono::milliseconds step_timeout,
             const OnFatal& on_fatal);

  int count() const { return static_cast<int>(ranks_.size()); }

  // With a batch for each rank. Never blocks. Results come in the order of the steps, on another thread, once
  // every rank here has ended the step. They have runs only on the node with rank 0.
  void run(messages::Step step, std::vector<kernels::Batch> batches, std::vector<PooledRun> pooled,
           OnResult on_result);
  // From any thread. The task runs on the thread that starts the first rank's steps, after those given so
  // far.
  void post_between_steps(std::function<void()> task) {
    ranks_.front().launcher.post_urgent(std::move(task));
  }
  // Like run(), and it starts in order with the steps. With one rank, later steps run in the pauses of its
  // backward pass. The result has its figures only on the node with rank 0.
  void train(messages::TrainingWork work, std::function<void(messages::TrainingResult)> on_result);
  const Trainer& first_trainer() const { return ranks_.front().trainer; }
  // Calls `then`, on a thread that starts steps, once all steps given so far have ended.
  void after_steps(std::function<void()> then);
  // Starts no more steps, and makes no more calls. End the worker first: a rank may be waiting for another.
  void stop();

 private:
  // One thread starts steps on the device, and one waits for them to end.
  struct Rank {
    Rank(const model::ModelSpec& spec, Shard& shard, int pool_pages, const OnFatal& on_fatal)
        : decoder(shard.decoder.value()),
          trainer(spec, shard, pool_pages),
          waiter(on_fatal),
          launcher(on_fatal) {}

    Decoder& decoder;
    Trainer trainer;
    TaskQueue waiter;
    TaskQueue launcher;
  };

  Progress progress() const;

  bool leads_;
  bool is_alone_;  // The replica has one rank.
  std::atomic<uint64_t> steps_given_ = 0;
  std::atomic<uint64_t> steps_ended_ = 0;
  std::deque<Rank> ranks_;
  std::jthread watchdog_;
};

}  // namespace lorafleet::worker
