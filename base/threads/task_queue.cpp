// Runs posted tasks.
#include "base/threads/task_queue.h"

#include <utility>

namespace lorafleet {

void TaskQueue::start(int threads) {
  for (int i = 0; i < threads; ++i) threads_.emplace_back([this] { work(); });
}

void TaskQueue::repeat(std::chrono::milliseconds period, Task task) {
  threads_.emplace_back([this, period, task = std::move(task)] {
    std::unique_lock lock(mutex_);
    while (!stopping_.wait_for(lock, period, [this] { return stopped_; })) {
      tasks_.push_back({task});
      posted_.notify_one();
    }
  });
}

void TaskQueue::add(Entry entry) {
  {
    const std::lock_guard lock(mutex_);
    if (stopped_) return;
    tasks_.push_back(std::move(entry));
  }
  posted_.notify_one();
}

void TaskQueue::run_urgent() {
  std::unique_lock lock(mutex_);
  for (size_t left = tasks_.size(); left > 0 && !tasks_.empty() && tasks_.front().is_urgent; --left) {
    Task task = std::move(tasks_.front().task);
    tasks_.pop_front();
    lock.unlock();
    std::exchange(task, {})();
    lock.lock();
  }
}

void TaskQueue::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
  }
  posted_.notify_all();
  stopping_.notify_all();
  threads_.clear();
}

void TaskQueue::abandon() {
  std::deque<Entry> dropped;
  {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
    dropped.swap(tasks_);
  }
  stop();
}

void TaskQueue::work() {
  while (true) {
    std::unique_lock lock(mutex_);
    posted_.wait(lock, [this] { return stopped_ || !tasks_.empty(); });
    if (tasks_.empty()) return;
    const Task task = std::move(tasks_.front().task);
    tasks_.pop_front();
    lock.unlock();
    try {
      task();
    } catch (const std::exception& error) {
      if (!on_fatal_) throw;
      return on_fatal_(error.what());
    }
  }
}

}  // namespace lorafleet
