// Threads that run tasks in the order posted.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace lorafleet::gateway {

class TaskQueue {
 public:
  using Task = std::function<void()>;  // Must not throw.

  ~TaskQueue() { stop(); }

  // Tasks that were posted earlier wait for this.
  void start(int threads);
  // Also posts `task` every `period` from now on.
  void repeat(std::chrono::milliseconds period, Task task);
  // From any thread. After stop(), the task is dropped.
  void post(Task task);
  // Runs what is queued, and joins the threads.
  void stop();

 private:
  void work();

  std::mutex mutex_;
  std::condition_variable posted_;
  std::condition_variable stopping_;
  std::deque<Task> tasks_;
  bool stopped_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace lorafleet::gateway
