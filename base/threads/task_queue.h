// Threads that run tasks in the order posted.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

namespace lorafleet {

using OnFatal = std::function<void(const std::string& reason)>;

class TaskQueue {
 public:
  using Task = std::function<void()>;

  // No task may throw.
  TaskQueue() = default;
  // Starts one thread. A task that throws ends it, through `on_fatal`.
  explicit TaskQueue(OnFatal on_fatal) : on_fatal_(std::move(on_fatal)) { start(1); }
  ~TaskQueue() { on_fatal_ ? abandon() : stop(); }

  // Tasks that were posted earlier wait for this.
  void start(int threads);
  // Also posts `task` every `period` from now on.
  void repeat(std::chrono::milliseconds period, Task task);
  // From any thread. After stop(), the task is dropped.
  void post(Task task) { add({std::move(task)}); }
  // The same, but it may also run within an earlier task that calls run_urgent().
  void post_urgent(Task task) { add({std::move(task), true}); }
  // For a long task on a queue with one thread. Runs the tasks that wait now, up to the first that is not
  // urgent.
  void run_urgent();
  // Runs what is queued, and joins the threads.
  void stop();
  // The same, but it waits only for the tasks in hand.
  void abandon();

 private:
  struct Entry {
    Task task;
    bool is_urgent = false;
  };

  void add(Entry entry);
  void work();

  OnFatal on_fatal_;
  std::mutex mutex_;
  std::condition_variable posted_;
  std::condition_variable stopping_;
  std::deque<Entry> tasks_;
  bool stopped_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace lorafleet
