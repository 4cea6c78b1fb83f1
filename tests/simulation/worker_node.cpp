// Steps, copies and compilations go on side by side, each one at a time.
#include "tests/simulation/worker_node.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace lorafleet::simulation {

using namespace messages;

WorkerNode::WorkerNode(World& world, Hub& hub, WorkerSetup setup)
    : setup(std::move(setup)),
      process(world),
      dialer(process, hub, {.protocol = kProtocolVersion, .kind = PeerKind::kWorker},
             {.on_up = [this](Epoch) { on_up(); },
              .on_message = [this](Message message) { on_message(std::move(message)); },
              .on_down = [this] { device_.reset(); }}) {
  dialer.start();
}

void WorkerNode::kill() {
  if (!std::exchange(alive_, false)) return;
  process.end();
  dialer.stop();
  device_.reset();
  leaving_ = setup.limits.drained = false;
  if (!setup.restart_time) return;
  process.world().at(process.world().now() + *setup.restart_time, [this] {
    alive_ = true;
    dialer.start();
  });
}

void WorkerNode::terminate() {
  process.after({}, [this] {
    if (!device_) return kill();
    leaving_ = true;
    dialer.send(Leave{});
  });
}

void WorkerNode::on_up() {
  ++epochs_;
  device_.emplace(setup.limits);
  stepping_ = copying_ = compiling_ = masking_ = false;
  dialer.send(setup.limits);
  if (leaving_) dialer.send(Leave{});
}

void WorkerNode::on_message(Message message) {
  const auto* set = std::get_if<SetDrained>(&message);
  if (set != nullptr) {
    if (set->drained && !device_->steps().empty()) throw std::logic_error("a drained worker has a step");
    setup.limits.drained = set->drained;
    if (!leaving_ || !set->drained) return;
    dialer.send(Goodbye{kShutDown});
    return kill();
  }
  if (const auto* prefetch = std::get_if<PrefetchAdapter>(&message)) {
    prefetched.push_back(prefetch->digest);
    if (prefetch->digest == kLoadPoison) process.after(setup.copy_time, [this] { die_of_poison(); });
  }
  if (setup.limits.drained && std::holds_alternative<Step>(message))
    throw std::logic_error("a drained worker is sent a step");
  device_->take(std::move(message));
  work();
}

void WorkerNode::work() {
  scheduler::FakeWorker& device = *device_;
  if (!stepping_ && !device.steps().empty()) {
    const Step& step = device.steps().front();
    begin(stepping_, setup.step_time + scheduler::rows_of(step) * setup.row_time, poisons(step),
          [this] { return device_->end_step(); });
  }
  if (!copying_ && !device.copies().empty())
    begin(copying_, setup.copy_time, device.copies().front().digest == kLoadPoison,
          [this] { return device_->end_copy(); });
  if (!masking_ && device.late_masks() > 0)
    begin(masking_, setup.compile_time, false, [this] { return device_->end_mask(); });
  if (!compiling_ && !device.compilations().empty()) {
    begin(compiling_, setup.compile_time, device.compilations().front().constraint.text == kPoison,
          [this] { return device_->end_compilation(); });
  }
}

void WorkerNode::begin(bool& busy, Duration time, bool poisoned, std::function<Message()> end) {
  busy = true;
  process.after(time, [this, &busy, poisoned, epoch = epochs_, end = std::move(end)] {
    if (epoch != epochs_ || !device_) return;
    if (poisoned) return die_of_poison();
    busy = false;
    dialer.send(end());
    work();
  });
}

bool WorkerNode::poisons(const Step& step) const {
  if (std::ranges::count(step.openings, kPoison, &SlotOpening::trace) > 0) return true;
  auto run = step.runs.begin();
  for (const Segment& segment : step.segments) {
    const bool decodes = std::any_of(run, run + segment.runs, [](const Run& one) { return one.rows == 1; });
    run += segment.runs;
    for (const SegmentAdapter& adapter : segment.adapters) {
      const std::string& digest = device_->digest_of(adapter.resident);
      if (digest == kStepPoison || (decodes && digest == kDecodePoison)) return true;
    }
  }
  return false;
}

void WorkerNode::die_of_poison() {
  ++poisonings;
  kill();
}

}  // namespace lorafleet::simulation
