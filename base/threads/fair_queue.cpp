// An owner goes to the back of the line each time that one of its tasks starts.
#include "base/threads/fair_queue.h"

#include <sys/resource.h>
#include <unistd.h>

#include <utility>

namespace lorafleet {

void lower_thread_priority(pid_t thread) {
  constexpr int kNiceness = 10;
  setpriority(PRIO_PROCESS, thread, getpriority(PRIO_PROCESS, thread) + kNiceness);
}

void FairQueue::post(const std::string& owner, Task task) {
  const std::scoped_lock lock(mutex_);
  if (stopped_) return;
  owners_[owner].tasks.push_back(std::move(task));
  offer_turn(owner);
}

void FairQueue::offer_turn(const std::string& name) {
  Owner& owner = owners_.at(name);
  if (owner.tasks.empty() || owner.running == setup_.threads_per_owner || owner.in_line) return;
  owner.in_line = true;
  line_.push_back(name);
  if (!stopped_ && busy_threads_ + line_.size() > threads_.size() && std::ssize(threads_) < setup_.threads)
    threads_.emplace_back([this] { work(); });
  turn_offered_.notify_one();
}

void FairQueue::stop() {
  {
    const std::scoped_lock lock(mutex_);
    stopped_ = true;
  }
  turn_offered_.notify_all();
  threads_.clear();
}

void FairQueue::work() {
  if (setup_.low_priority) lower_thread_priority(gettid());
  std::unique_lock lock(mutex_);
  while (true) {
    turn_offered_.wait(lock, [this] { return stopped_ || !line_.empty(); });
    if (line_.empty()) return;
    const std::string name = std::move(line_.front());
    line_.pop_front();
    Owner& owner = owners_.at(name);
    Task task = std::move(owner.tasks.front());
    owner.tasks.pop_front();
    owner.in_line = false;
    ++owner.running;
    ++busy_threads_;
    offer_turn(name);
    lock.unlock();
    std::exchange(task, nullptr)();
    lock.lock();
    --owner.running;
    --busy_threads_;
    offer_turn(name);
    if (owner.running == 0 && owner.tasks.empty()) owners_.erase(name);
  }
}

}  // namespace lorafleet
