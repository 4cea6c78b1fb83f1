// Hands out a job's tasks, and waits by spinning briefly and then sleeping.
#include "kernels/cpu/device/thread_pool.h"

#include <hwy/cache_control.h>

#include <algorithm>
#include <chrono>

namespace lorafleet::kernels::cpu {
namespace {

using Clock = std::chrono::steady_clock;

// Long enough to bridge the gap between two steps.
constexpr std::chrono::microseconds kWorkerSpin{500};
// About the longest task of a step. A longer wait means that the task's thread has lost its core.
constexpr std::chrono::microseconds kCallerSpin{100};
constexpr int kPollsPerRound = 64;

constexpr uint64_t kOneAtEnd = uint64_t{1} << 32;
constexpr int begin_of(uint64_t range) { return static_cast<int>(range % kOneAtEnd); }
constexpr int end_of(uint64_t range) { return static_cast<int>(range / kOneAtEnd); }

template <class Ready, class BetweenRounds>
bool spin_until(const Ready& ready, Clock::duration limit, const BetweenRounds& between_rounds) {
  const auto deadline = Clock::now() + limit;
  do {
    for (int poll = 0; poll < kPollsPerRound; ++poll) {
      if (ready()) return true;
      hwy::Pause();
    }
    between_rounds();
  } while (Clock::now() < deadline);
  return false;
}

}  // namespace

void ThreadPool::Share::assign(int begin, int end) {
  range_.store(end * kOneAtEnd + begin, std::memory_order_release);
}

int ThreadPool::Share::take_first() {
  for (uint64_t range = range_; begin_of(range) < end_of(range);) {
    if (range_.compare_exchange_weak(range, range + 1)) return begin_of(range);
  }
  return -1;
}

int ThreadPool::Share::take_last() {
  for (uint64_t range = range_; begin_of(range) < end_of(range);) {
    if (range_.compare_exchange_weak(range, range - kOneAtEnd)) return end_of(range) - 1;
  }
  return -1;
}

template <class Ready>
void ThreadPool::Sleepers::sleep_until(const Ready& ready) {
  std::unique_lock lock(mutex_);
  ++count_;
  condition_.wait(lock, ready);
  --count_;
}

void ThreadPool::Sleepers::wake() {
  if (count_ == 0) return;
  // A thread that has counted itself holds the mutex until it really sleeps.
  mutex_.lock();
  mutex_.unlock();
  condition_.notify_all();
}

ThreadPool::ThreadPool(int threads) : shares_(std::max(threads, 1)) {
  try {
    for (int thread = 1; thread < threads; ++thread) workers_.emplace_back([this, thread] { serve(thread); });
  } catch (...) {
    stop();
    throw;
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  idle_workers_.wake();
}

void ThreadPool::run_job(int tasks, Job job) {
  if (tasks <= 1 || workers_.empty()) {
    for (int task = 0; task < tasks; ++task) job.call(job.body, task, 0);
    return;
  }
  job_ = job;
  tasks_left_ = tasks;
  const auto start_of = [&](int64_t thread) { return static_cast<int>(thread * tasks / threads()); };
  for (int thread = 0; thread < threads(); ++thread)
    shares_[thread].assign(start_of(thread), start_of(thread + 1));
  ++jobs_started_;
  idle_workers_.wake();

  take_tasks(0);
  // The caller never yields: on a busy machine that would cost the step a whole time slice.
  const auto ended = [&] { return tasks_left_ == 0; };
  if (!spin_until(ended, kCallerSpin, [] {})) waiting_caller_.sleep_until(ended);
}

void ThreadPool::take_tasks(int thread) {
  int done = 0;
  for (int offset = 0; offset < threads(); ++offset) {
    Share& share = shares_[(thread + offset) % threads()];
    const auto take = [&] { return offset == 0 ? share.take_first() : share.take_last(); };
    for (int task = take(); task >= 0; task = take(), ++done) job_.call(job_.body, task, thread);
  }
  if (done > 0 && tasks_left_.fetch_sub(done) == done) waiting_caller_.wake();
}

void ThreadPool::serve(int thread) {
  uint64_t seen = 0;
  const auto called = [&] { return jobs_started_ != seen || stopping_; };
  while (!stopping_) {
    // An idle worker holds no task, so it offers its core to whoever has work.
    if (!spin_until(called, kWorkerSpin, std::this_thread::yield)) idle_workers_.sleep_until(called);
    seen = jobs_started_;
    take_tasks(thread);
  }
}

}  // namespace lorafleet::kernels::cpu
