// Spreads work on weights over the host's cores.
#pragma once

#include <cstdint>
#include <functional>

namespace lorafleet {

// Calls work(index) once for each index below `count`, on up to `threads` threads, of which the caller's is
// one. It waits for all of them, and then throws an exception of `work`, if there was one.
void parallel_for(int64_t count, int threads, const std::function<void(int64_t index)>& work);

// How many threads are worth starting for one pass over so many weights.
int threads_for(int64_t weights);

}  // namespace lorafleet
