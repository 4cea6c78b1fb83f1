// The worker's actor and its link: passes the scheduler's messages to the ranks and the loader.
#pragma once

#include <chrono>
#include <memory>

#include "worker/adapters/loader.h"
#include "worker/adapters/merger.h"
#include "worker/constraints/constraints.h"
#include "worker/engine/step_runner.h"
#include "worker/images/slot_images.h"
#include "worker/uplink.h"

namespace lorafleet::worker {

// What steps need besides the decoders. It outlives the actor.
struct StepServices {
  Constraints& constraints;
  ImageEncoder& images;
  const model::ModelSpec& spec;
  ClassifierHead base_classifier;  // Null unless the base is one.
};

class WorkerActor {
 public:
  // Registers in every epoch. `ranks` and `loader` must outlive this, and are stopped with it. End the worker
  // before destroying it.
  WorkerActor(const Dial& dial, const messages::Register& registration, StepRunner& ranks, Loader& loader,
              Merger& merger, const StepServices& services, Shutdown& shutdown);
  ~WorkerActor();

  // From any thread.
  void drain(std::chrono::milliseconds timeout);
  bool ready() const;  // Registered, and not drained.
  bool registered() const;
  uint64_t steps() const;

 private:
  class Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace lorafleet::worker
