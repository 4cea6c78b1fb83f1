// Threads that run the tasks of several owners in turn, so that no owner's backlog holds up another's task.
#pragma once

#include <sys/types.h>

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <string>
#include <thread>
#include <unordered_map>
#include <vector>

namespace lorafleet {

// Makes a thread of this process give way to ordinary ones, for good. `thread` is its gettid().
void lower_thread_priority(pid_t thread);

// One owner's tasks start in the order posted. No task may throw.
class FairQueue {
 public:
  using Task = std::function<void()>;

  struct Setup {
    int threads = 1;            // They start as they are needed.
    int threads_per_owner = 1;  // With fewer than `threads`, one owner's long tasks leave a thread free.
    bool low_priority = false;
  };

  explicit FairQueue(Setup setup) : setup_(setup) {}
  ~FairQueue() { stop(); }

  // From any thread. After stop(), the task is dropped.
  void post(const std::string& owner, Task task);
  // Runs what is queued, and joins the threads.
  void stop();

 private:
  struct Owner {
    std::deque<Task> tasks;
    int running = 0;
    bool in_line = false;
  };

  void offer_turn(const std::string& name);
  void work();

  Setup setup_;
  std::mutex mutex_;
  std::condition_variable turn_offered_;
  std::unordered_map<std::string, Owner> owners_;
  std::deque<std::string> line_;  // The owners that have a task, and may start it.
  size_t busy_threads_ = 0;
  bool stopped_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace lorafleet
