// One thread runs every event in the order of its time, so a seed decides all that happens.
#include "tests/simulation/world.h"

#include <utility>

namespace lorafleet::simulation {

void World::run_for(Duration time) {
  const Time end = now_ + time;
  while (!events_.empty() && events_.begin()->first <= end) {
    auto event = events_.extract(events_.begin());
    now_ = event.key();
    history_ = history_ * 31 + now_.time_since_epoch().count();
    event.mapped()();
  }
  now_ = end;
}

void Process::at(Time time, Task task) {
  world_.at(time, [this, life = life_, task = std::move(task)]() mutable { run(life, std::move(task)); });
}

void Process::run(uint64_t life, Task task) {
  if (life != life_) return;
  frozen_ ? held_.push_back(std::move(task)) : task();
}

void Process::every(Duration period, const Task& task) {
  after(period, [this, period, task] {
    every(period, task);
    task();
  });
}

void Process::freeze(Duration time) {
  if (std::exchange(frozen_, true)) return;
  world_.at(world_.now() + time, [this, life = life_] {
    if (life != life_) return;
    frozen_ = false;
    for (Task& task : std::exchange(held_, {})) run(life, std::move(task));
  });
}

void Process::end() {
  ++life_;
  frozen_ = false;
  held_.clear();
}

}  // namespace lorafleet::simulation
