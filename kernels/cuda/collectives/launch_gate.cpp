// The ranks meet twice for each launch: to open the window, and to close it.
#include "kernels/cuda/collectives/launch_gate.h"

#include <exception>
#include <stdexcept>

namespace lorafleet::kernels::cuda {

void LaunchGate::launch_together(const std::function<void()>& launch) {
  meet(Window::kOpen);
  launch();
  meet(Window::kClosed);
}

void LaunchGate::between_launches(const std::function<void()>& call) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return window_ == Window::kClosed || aborted_; });
  ++calls_between_;
  lock.unlock();
  std::exception_ptr failure;
  try {
    call();
  } catch (...) {
    failure = std::current_exception();
  }
  lock.lock();
  --calls_between_;
  changed_.notify_all();
  if (failure) std::rethrow_exception(failure);
}

void LaunchGate::abort() {
  const std::scoped_lock lock(mutex_);
  aborted_ = true;
  changed_.notify_all();
}

void LaunchGate::meet(Window next) {
  std::unique_lock lock(mutex_);
  const uint64_t meeting = meetings_;
  if (++arrived_ == ranks_) {
    window_ = next;
    changed_.wait(lock, [&] { return calls_between_ == 0 || aborted_; });
    arrived_ = 0;
    ++meetings_;
    changed_.notify_all();
  }
  changed_.wait(lock, [&] { return meetings_ != meeting || aborted_; });
  if (aborted_) throw std::runtime_error("another rank of the replica has failed");
}

}  // namespace lorafleet::kernels::cuda
