// The fibers and their order. Each host thread has its own, so that several streams can run at once.
#include "tests/emulator/threads.h"

#include <ucontext.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <vector>

#include "base/error.h"

namespace lorafleet::emulator {
namespace {

constexpr size_t kStackBytes = size_t{64} << 10;

using Context = std::array<void*, 5>;

[[noreturn, gnu::noipa]] void resume(Context& context) { __builtin_longjmp(context.data(), 1); }

// swapcontext would make a system call for every lane of every shuffle. Callers must assume nothing about
// which registers and memory this leaves alone.
[[gnu::noipa]] void switch_context(Context& from, Context& to) {
  if (__builtin_setjmp(from.data()) == 0) resume(to);
}

enum class State : uint8_t { kReady, kAtWarp, kAtBlock, kReturned };

struct Copy {
  void* to = nullptr;
  const void* from = nullptr;
  size_t bytes = 0;
  int group = 0;
};

struct Fiber {
  Context context = {};
  State state = State::kReturned;
  WarpInstruction instruction = nullptr;
  void* operands = nullptr;
  std::vector<Copy> copies;
  int copy_groups = 0;
  std::unique_ptr<std::byte[]> stack;
};

class Processor {
 public:
  void run_grid(dim3 blocks, int threads, size_t shared_bytes, const std::function<void()>& kernel) {
    for (; started_ < threads; ++started_) start_fiber();
    kernel_ = &kernel;
    backwards_ = !backwards_;
    gridDim = blocks;
    blockDim = dim3(threads);
    const size_t count = size_t{blocks.x} * blocks.y * blocks.z;
    for (size_t turn = 0; turn < count; ++turn) {
      const size_t index = backwards_ ? count - 1 - turn : turn;
      blockIdx = dim3(index % blocks.x, index / blocks.x % blocks.y, index / blocks.x / blocks.y);
      std::memset(shared_.data(), 0xff, shared_bytes);
      run_block(threads);
    }
  }

  Fiber& own() { return fibers_[threadIdx.x]; }
  void* shared() { return shared_.data(); }

  // Hands over to the warp's next lane that can run, or else to run_warp.
  void pause(State state) {
    Fiber& fiber = own();
    fiber.state = state;
    switch_context(fiber.context, next_from(static_cast<int>(threadIdx.x) + 1));
  }

  Votes meet_block(bool vote) {
    ++(vote ? counting_.yes : counting_.no);
    pause(State::kAtBlock);
    return counted_;
  }

  static Processor& current() {
    static thread_local const auto processor = std::make_unique<Processor>();
    return *processor;
  }

 private:
  static void serve() {
    Processor& processor = current();
    Fiber& fiber = processor.fibers_[processor.started_];
    switch_context(fiber.context, processor.host_);
    for (;;) {
      fiber.copies.clear();
      (*processor.kernel_)();
      processor.pause(State::kReturned);
    }
  }

  [[gnu::noipa]] void start_fiber() {
    Fiber& fiber = fibers_[started_];
    // Stacks that are a power of two apart would share their cache sets.
    const size_t bytes = kStackBytes + size_t{320} * (started_ % kLanes);
    fiber.stack = std::make_unique_for_overwrite<std::byte[]>(bytes);
    ucontext_t entry = {};
    getcontext(&entry);
    entry.uc_stack = {.ss_sp = fiber.stack.get(), .ss_size = bytes};
    makecontext(&entry, serve, 0);
    if (__builtin_setjmp(host_.data()) == 0) setcontext(&entry);
  }

  Context& next_from(int thread) {
    while (thread < warp_end_ && fibers_[thread].state != State::kReady) ++thread;
    if (thread == warp_end_) return host_;
    threadIdx.x = thread;
    return fibers_[thread].context;
  }

  void run_block(int threads) {
    const int warps = (threads + kLanes - 1) / kLanes;
    for (int thread = 0; thread < threads; ++thread) fibers_[thread].state = State::kReady;
    do {
      counting_ = {};
      for (int turn = 0; turn < warps; ++turn) {
        const int first = kLanes * (backwards_ ? warps - 1 - turn : turn);
        run_warp(first, std::min(first + kLanes, threads));
      }
      counted_ = counting_;
      for (int thread = 0; thread < threads; ++thread) {
        if (fibers_[thread].state == State::kAtBlock) fibers_[thread].state = State::kReady;
      }
    } while (counted_.yes + counted_.no > 0);
  }

  // Until each lane has returned or waits for the block.
  void run_warp(int first, int end) {
    warp_end_ = end;
    for (;;) {
      switch_context(host_, next_from(first));
      Lanes lanes = {};
      WarpInstruction instruction = nullptr;
      bool at_block = false;
      for (int thread = first; thread < end; ++thread) {
        Fiber& fiber = fibers_[thread];
        at_block |= fiber.state == State::kAtBlock;
        if (fiber.state != State::kAtWarp) continue;
        invariant(instruction == nullptr || instruction == fiber.instruction,
                  "a warp's lanes meet at the same instruction");
        instruction = fiber.instruction;
        lanes[thread - first] = fiber.operands;
        fiber.state = State::kReady;
      }
      if (instruction == nullptr) return;
      invariant(!at_block, "no lane waits for the block while its warp waits for it");
      instruction(lanes);
    }
  }

  std::array<Fiber, kMaxBlockThreads> fibers_;
  std::array<uint4, kMaxSharedBytes / sizeof(uint4)> shared_ = {};
  Context host_ = {};
  const std::function<void()>* kernel_ = nullptr;
  int started_ = 0;
  int warp_end_ = 0;
  bool backwards_ = false;
  Votes counting_;
  Votes counted_;
};

}  // namespace

void run_grid(dim3 blocks, int threads, size_t shared_bytes, const std::function<void()>& kernel) {
  Processor::current().run_grid(blocks, threads, shared_bytes, kernel);
}

void meet_warp(WarpInstruction instruction, void* operands) {
  Processor& processor = Processor::current();
  processor.own().instruction = instruction;
  processor.own().operands = operands;
  processor.pause(State::kAtWarp);
}

Votes meet_block(bool vote) { return Processor::current().meet_block(vote); }

void* dynamic_shared_memory() { return Processor::current().shared(); }

void start_copy(void* to, const void* from, size_t bytes) {
  Fiber& fiber = Processor::current().own();
  std::memset(to, 0xff, bytes);
  fiber.copies.push_back({to, from, bytes, fiber.copy_groups});
}

void end_copy_group() { ++Processor::current().own().copy_groups; }

void await_copies(int pending_groups) {
  Fiber& fiber = Processor::current().own();
  auto copy = fiber.copies.begin();
  for (; copy != fiber.copies.end() && copy->group < fiber.copy_groups - pending_groups; ++copy)
    copy->from != nullptr ? std::memcpy(copy->to, copy->from, copy->bytes)
                          : std::memset(copy->to, 0, copy->bytes);
  fiber.copies.erase(fiber.copies.begin(), copy);
}

}  // namespace lorafleet::emulator
