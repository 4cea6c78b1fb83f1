// The thread starts with the first work, since many streams never get any.
#include "tests/emulator/work_queue.h"

namespace lorafleet::emulator {

void WorkQueue::push(std::function<void()> work) {
  constexpr size_t kMostWaiting = 1024;
  std::unique_lock lock(mutex_);
  finished_more_.wait(lock, [&] { return waiting_.size() < kMostWaiting; });
  waiting_.push_back(std::move(work));
  ++pushed_;
  if (!thread_.joinable()) thread_ = std::jthread(std::bind_front(&WorkQueue::run, this));
  pushed_more_.notify_one();
}

void WorkQueue::wait_until_idle() {
  std::unique_lock lock(mutex_);
  finished_more_.wait(lock, [this, pushed = pushed_] { return finished_ >= pushed; });
}

void WorkQueue::run(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (pushed_more_.wait(lock, stop, [&] { return !waiting_.empty(); })) {
    std::function<void()> work = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();
    work();
    work = nullptr;
    lock.lock();
    ++finished_;
    finished_more_.notify_all();
  }
}

}  // namespace lorafleet::emulator
