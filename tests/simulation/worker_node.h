// A fake worker as a process: it takes time over its work, drains, and dies of poison.
#pragma once

#include "tests/scheduler/fake_worker.h"
#include "tests/simulation/network.h"

namespace lorafleet::simulation {

// The digests of adapters that crash a worker in any step, in a decode, and when they are read.
inline constexpr const char* kStepPoison = "S";
inline constexpr const char* kDecodePoison = "D";
inline constexpr const char* kLoadPoison = "L";
// As a request's trace it crashes its first step, and as its constraint the compiler.
inline constexpr const char* kPoison = "poison";

struct WorkerSetup {
  messages::Register limits;
  Duration step_time = std::chrono::milliseconds(5);
  Duration row_time = std::chrono::microseconds(100);
  Duration copy_time = std::chrono::milliseconds(20);
  Duration compile_time = std::chrono::milliseconds(30);
  std::optional<Duration> restart_time = std::chrono::milliseconds(300);
};

class WorkerNode {
 public:
  WorkerNode(World& world, Hub& hub, WorkerSetup setup);

  void kill();
  void terminate();  // As SIGTERM does.
  const scheduler::FakeWorker* device() const {
    return device_ ? &*device_ : nullptr;
  }  // Null between epochs.

  WorkerSetup setup;
  Process process;
  Dialer dialer;
  int poisonings = 0;
  std::vector<std::string> prefetched;

 private:
  void on_up();
  void on_message(messages::Message message);
  void work();
  void begin(bool& busy, Duration time, bool poisoned, std::function<messages::Message()> end);
  bool poisons(const messages::Step& step) const;
  void die_of_poison();

  std::optional<scheduler::FakeWorker> device_;
  uint64_t epochs_ = 0;
  bool alive_ = true;
  bool leaving_ = false;
  bool stepping_ = false;
  bool copying_ = false;
  bool compiling_ = false;
  bool masking_ = false;
};

}  // namespace lorafleet::simulation
