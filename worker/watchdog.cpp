// Times a stall, leaving out the pauses of the process itself.
#include "worker/watchdog.h"

#include <condition_variable>
#include <mutex>

namespace lorafleet::worker {

StallTimer::Clock::duration StallTimer::tick() const {
  return std::min<Clock::duration>(timeout_ / 4, std::chrono::seconds(1));
}

bool StallTimer::stalled(Progress progress, Clock::time_point now) {
  const bool paused = now - last_asked_ > 3 * tick();
  if (paused || !progress || progress != last_) last_moved_ = now;
  last_ = progress;
  last_asked_ = now;
  return now - last_moved_ >= timeout_;
}

std::jthread watch(std::chrono::milliseconds timeout, std::function<Progress()> progress,
                   std::function<void()> on_stall) {
  return std::jthread(
      [timeout, progress = std::move(progress), on_stall = std::move(on_stall)](const std::stop_token& stop) {
        StallTimer timer(timeout, StallTimer::Clock::now());
        std::mutex mutex;
        std::condition_variable_any stopped;
        std::unique_lock lock(mutex);
        while (!stopped.wait_for(lock, stop, timer.tick(), [&] { return stop.stop_requested(); })) {
          if (timer.stalled(progress(), StallTimer::Clock::now())) return on_stall();
        }
      });
}

}  // namespace lorafleet::worker
