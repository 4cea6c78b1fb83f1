// The job loop.
#include "worker/job_thread.h"

namespace lorafleet::worker {

JobThread::JobThread(OnFatal on_fatal)
    : on_fatal_(std::move(on_fatal)), thread_([this](const std::stop_token& stop) { run(stop); }) {}

void JobThread::post(std::function<void()> job) {
  {
    const std::scoped_lock lock(mutex_);
    jobs_.push_back(std::move(job));
  }
  posted_.notify_one();
}

void JobThread::stop() {
  thread_ = {};
  const std::scoped_lock lock(mutex_);
  jobs_.clear();
}

void JobThread::run(const std::stop_token& stop) {
  while (true) {
    std::unique_lock lock(mutex_);
    posted_.wait(lock, stop, [this] { return !jobs_.empty(); });
    if (stop.stop_requested()) return;
    const std::function<void()> job = std::move(jobs_.front());
    jobs_.pop_front();
    lock.unlock();
    try {
      job();
    } catch (const std::exception& error) {
      on_fatal_(error.what());
      return;
    }
  }
}

}  // namespace lorafleet::worker
