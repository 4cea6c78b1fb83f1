// The work of one stream, done in order on a thread of its own.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>

namespace lorafleet::emulator {

class WorkQueue {
 public:
  ~WorkQueue() { wait_until_idle(); }

  // Blocks while the queue is full, as a launch does.
  void push(std::function<void()> work);
  // For what has been pushed so far.
  void wait_until_idle();

 private:
  void run(const std::stop_token& stop);

  std::mutex mutex_;
  std::condition_variable_any pushed_more_;
  std::condition_variable finished_more_;
  std::deque<std::function<void()>> waiting_;
  uint64_t pushed_ = 0;
  uint64_t finished_ = 0;
  std::jthread thread_;
};

}  // namespace lorafleet::emulator
