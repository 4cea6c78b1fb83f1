// Runs a grid's blocks one after another, with a fiber for each thread.
#pragma once

#include <vector_types.h>

#include <array>
#include <functional>

// NOLINTBEGIN(readability-identifier-naming): CUDA's names.
inline thread_local constinit uint3 threadIdx = {};
inline thread_local constinit uint3 blockIdx = {};
inline thread_local constinit uint3 blockDim = {};
inline thread_local constinit uint3 gridDim = {};
// NOLINTEND(readability-identifier-naming)

namespace lorafleet::emulator {

inline constexpr int kLanes = 32;
inline constexpr int kMaxBlockThreads = 1024;
inline constexpr size_t kMaxSharedBytes = size_t{227}
                                          << 10;  // Hopper's limit, the highest of any GPU emulated.

// A warp runs until it needs the others, so one that skips a barrier reads what they have not yet written.
// Every other launch takes its blocks and warps backwards. Dynamic shared memory starts as NaN.
void run_grid(dim3 blocks, int threads, size_t shared_bytes, const std::function<void()>& kernel);

// ---- For a kernel's threads

// Each lane's operands and results; null for a lane that has returned.
using Lanes = std::array<void*, kLanes>;
using WarpInstruction = void (*)(const Lanes&);

// Returns once all the warp's lanes have called it, and `instruction` has run. They must name the same one.
void meet_warp(WarpInstruction instruction, void* operands);

struct Votes {
  int yes = 0;
  int no = 0;
};

Votes meet_block(bool vote);

void* dynamic_shared_memory();

// `to` holds NaN until the thread has waited for the copy's group. A null `from` gives zeros.
void start_copy(void* to, const void* from, size_t bytes);
void end_copy_group();
void await_copies(int pending_groups);

}  // namespace lorafleet::emulator
