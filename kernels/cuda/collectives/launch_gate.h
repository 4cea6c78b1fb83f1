// Keeps the ranks of one process from deadlocking on the GPU driver's locks.
//
// An NCCL kernel spins until every rank has launched its own. Loading a kernel, preparing a graph or taking
// memory may wait for the GPU while holding a lock that the other ranks need for that launch. So all ranks
// launch a collective within one window, and nothing else that may wait happens in it.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>

namespace lorafleet::kernels::cuda {

class LaunchGate {
 public:
  explicit LaunchGate(int ranks) : ranks_(ranks) {}

  // Every rank calls this. None launches until all have come, and none returns until all have launched.
  void launch_together(const std::function<void()>& launch);
  // Runs `call` while no window is open.
  void between_launches(const std::function<void()>& call);
  // From now on launch_together throws std::runtime_error, also where it is waiting.
  void abort();

 private:
  enum class Window : uint8_t { kClosed, kOpen };

  void meet(Window next);

  const int ranks_;
  std::mutex mutex_;
  std::condition_variable changed_;
  int arrived_ = 0;
  uint64_t meetings_ = 0;
  Window window_ = Window::kClosed;
  int calls_between_ = 0;
  bool aborted_ = false;
};

}  // namespace lorafleet::kernels::cuda
