// A thread that runs jobs in the order given.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <string>
#include <thread>

namespace lorafleet::worker {

using OnFatal = std::function<void(const std::string& reason)>;

class JobThread {
 public:
  // A job that throws ends the thread, through `on_fatal`.
  explicit JobThread(OnFatal on_fatal);

  void post(std::function<void()> job);
  // Waits for the job in hand. The others, and any posted later, never run.
  void stop();

 private:
  void run(const std::stop_token& stop);

  OnFatal on_fatal_;
  std::mutex mutex_;
  std::condition_variable_any posted_;
  std::deque<std::function<void()>> jobs_;
  std::jthread thread_;
};

}  // namespace lorafleet::worker
