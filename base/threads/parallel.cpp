// Each thread takes the next index that no other has taken.
#include "base/threads/parallel.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <thread>
#include <vector>

namespace lorafleet {

void parallel_for(int64_t count, int threads, const std::function<void(int64_t)>& work) {
  std::atomic<int64_t> next = 0;
  const auto take_indices = [&] {
    for (int64_t index = next++; index < count; index = next++) work(index);
  };
  // Each future waits for its thread when it is destroyed.
  std::vector<std::future<void>> others;
  for (int64_t thread = 1; thread < std::min<int64_t>(threads, count); ++thread)
    others.push_back(std::async(std::launch::async, take_indices));
  take_indices();
  for (std::future<void>& other : others) other.get();
}

int threads_for(int64_t weights) {
  constexpr int64_t kWeightsPerThread = 1 << 18;
  return static_cast<int>(
      std::clamp<int64_t>(weights / kWeightsPerThread, 1, std::max(1U, std::thread::hardware_concurrency())));
}

}  // namespace lorafleet
