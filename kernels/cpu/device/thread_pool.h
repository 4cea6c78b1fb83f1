// Persistent threads that share the tasks of one job at a time.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <thread>
#include <vector>

namespace lorafleet::kernels::cpu {

// Each thread starts on its own run of consecutive tasks, so it can prefetch for task + 1, and then takes
// what the others have left. A job waits for tasks, never for threads: one that gets no core holds up
// nothing.
class ThreadPool {
 public:
  // The thread that calls `run` is one of `threads`, with index 0.
  explicit ThreadPool(int threads);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int threads() const { return static_cast<int>(shares_.size()); }

  // Calls body(task, thread) once for each task, and returns when all have ended. `body` must not throw.
  template <class Body>
  void run(int tasks, const Body& body) {
    run_job(tasks, {&body, [](const void* erased, int task, int thread) {
                      (*static_cast<const Body*>(erased))(task, thread);
                    }});
  }

 private:
  struct Job {
    const void* body = nullptr;
    void (*call)(const void* body, int task, int thread) = nullptr;
  };

  // The tasks of one thread that nobody has taken yet. Both ends lie in one word, so one exchange takes a
  // task.
  class alignas(64) Share {
   public:
    void assign(int begin, int end);
    // These return -1 if no task is left.
    int take_first();
    int take_last();

   private:
    std::atomic<uint64_t> range_ = 0;
  };

  // Where threads sleep once spinning has gone on for too long.
  class Sleepers {
   public:
    template <class Ready>
    void sleep_until(const Ready& ready);
    void wake();

   private:
    std::atomic<int> count_ = 0;
    std::mutex mutex_;
    std::condition_variable condition_;
  };

  void run_job(int tasks, Job job);
  void take_tasks(int thread);
  void serve(int thread);
  void stop();

  std::vector<Share> shares_;
  Job job_;  // Read only while holding a task, which keeps the job from ending.
  alignas(64) std::atomic<uint64_t> jobs_started_ = 0;
  std::atomic<bool> stopping_ = false;
  alignas(64) std::atomic<int> tasks_left_ = 0;
  Sleepers idle_workers_;
  Sleepers waiting_caller_;
  std::vector<std::jthread> workers_;
};

}  // namespace lorafleet::kernels::cpu
