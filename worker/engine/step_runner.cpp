// The next step is queued on each device while the last one runs.
#include "worker/engine/step_runner.h"

#include <fmt/format.h>

#include "worker/engine/batch.h"

namespace lorafleet::worker {
namespace {

struct RunningStep {
  messages::Step step;
  StepRunner::OnResult on_result;
  std::atomic<int> ranks_left;
  std::vector<PooledRun> pooled_runs;
  std::vector<model::ScoredToken> tokens;  // The first rank's, as is the next.
  std::vector<std::vector<float>> pooled;

  messages::StepResult take_result() {
    messages::StepResult result = result_of(step, std::move(tokens));
    for (size_t i = 0; i < pooled.size(); ++i) result.runs[pooled_runs[i].run].pooled = std::move(pooled[i]);
    return result;
  }
};

struct RunningWork {
  messages::TrainingWork work;
  std::function<void(messages::TrainingResult)> on_result;
  std::atomic<int> ranks_left;
  messages::TrainingResult result;
};

}  // namespace

StepRunner::StepRunner(RankDevices& shards, int pool_pages, std::chrono::milliseconds step_timeout,
                       const OnFatal& on_fatal)
    : leads_(shards.first().setup.tp_rank.leads()), is_alone_(shards.first().setup.tp_rank.count == 1) {
  for (int index = 0; index < shards.count(); ++index)
    ranks_.emplace_back(shards.spec(), shards[index], pool_pages, on_fatal);
  watchdog_ = watch(
      step_timeout, [this] { return progress(); },
      [=] {
        on_fatal(
            fmt::format("a step made no progress for {} ms (--step-timeout-ms): a device or a rank hangs",
                        step_timeout.count()));
      });
}

void StepRunner::run(messages::Step step, std::vector<kernels::Batch> batches, std::vector<PooledRun> pooled,
                     OnResult on_result) {
  ++steps_given_;
  const auto running =
      std::make_shared<RunningStep>(std::move(step), std::move(on_result), count(), std::move(pooled));
  for (int index = 0; index < count(); ++index) {
    Rank& rank = ranks_[index];
    rank.launcher.post_urgent([this, &rank, index, running, batch = std::move(batches[index])] {
      const std::shared_ptr<kernels::PendingStep> pending = rank.decoder.run(batch);
      if (index == 0 && leads_) {
        for (const PooledRun& run : running->pooled_runs)
          running->pooled.push_back(pool_run(rank.decoder, run));
      }
      rank.waiter.post([this, index, running, pending] {
        std::vector<model::ScoredToken> tokens = pending->wait();
        if (index == 0) running->tokens = std::move(tokens);
        if (--running->ranks_left > 0) return;
        ++steps_ended_;
        running->on_result(leads_ ? running->take_result()
                                  : messages::StepResult{.number = running->step.number});
      });
    });
  }
}

void StepRunner::train(messages::TrainingWork work, std::function<void(messages::TrainingResult)> on_result) {
  ++steps_given_;
  const auto running = std::make_shared<RunningWork>(std::move(work), std::move(on_result), count());
  for (int index = 0; index < count(); ++index) {
    ranks_[index].launcher.post([this, index, running] {
      std::chrono::steady_clock::duration paused = {};
      // Several ranks would pause at different places, and their collectives would no longer match.
      messages::TrainingResult result = ranks_[index].trainer.run(running->work, [&] {
        const auto start = std::chrono::steady_clock::now();
        if (is_alone_) ranks_[index].launcher.run_urgent();
        paused += std::chrono::steady_clock::now() - start;
      });
      result.paused_us = std::chrono::duration_cast<std::chrono::microseconds>(paused).count();
      if (index == 0 && leads_) running->result = std::move(result);
      if (--running->ranks_left > 0) return;
      ++steps_ended_;
      running->on_result(std::move(running->result));
    });
  }
}

void StepRunner::after_steps(std::function<void()> then) {
  const auto ranks_left = std::make_shared<std::atomic<int>>(count());
  // Always on the first rank's thread, so that two such calls never overlap.
  const auto arrive = [this, ranks_left, then = std::move(then)] {
    if (--*ranks_left == 0) ranks_.front().launcher.post(then);
  };
  for (Rank& rank : ranks_) rank.launcher.post([&rank, arrive] { rank.waiter.post(arrive); });
}

// On the CPU a long step takes its time layer by layer. A GPU is handed all layers at once.
Progress StepRunner::progress() const {
  const uint64_t ended = steps_ended_;
  if (steps_given_ == ended) return std::nullopt;
  return ended + ranks_.front().decoder.layers_started() + ranks_.front().trainer.progress();
}

void StepRunner::stop() {
  watchdog_ = {};
  for (Rank& rank : ranks_) rank.launcher.abandon();
  for (Rank& rank : ranks_) rank.waiter.abandon();
}

}  // namespace lorafleet::worker
