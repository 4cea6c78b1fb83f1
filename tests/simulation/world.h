// Simulated time and chance, and the processes that live in them.
#pragma once

#include <chrono>
#include <functional>
#include <map>
#include <random>
#include <vector>

namespace lorafleet::simulation {

using Time = std::chrono::steady_clock::time_point;
using Duration = Time::duration;
using Task = std::function<void()>;

class World {
 public:
  explicit World(uint64_t seed) : random_(seed) {}

  Time now() const { return now_; }
  void at(Time time, Task task) { events_.emplace(time, std::move(task)); }  // After others of that time.
  void run_for(Duration time);

  // Not the standard's distributions, whose draws differ between libraries.
  int between(int least, int most) { return least + static_cast<int>(random_() % (most - least + 1)); }
  bool one_in(int count) { return count > 0 && between(1, count) == 1; }
  Duration up_to(Duration most) { return Duration(random_() % (most.count() + 1)); }
  double fraction() { return static_cast<double>(random_() >> 11) * 0x1p-53; }

  uint64_t history() const { return history_; }  // A hash of the times of all events so far.

 private:
  Time now_;
  std::multimap<Time, Task> events_;
  std::mt19937_64 random_;
  uint64_t history_ = 0;
};

// Its tasks wait while it is frozen, and are forgotten when it ends.
class Process {
 public:
  explicit Process(World& world) : world_(world) {}
  Process(const Process&) = delete;

  World& world() const { return world_; }
  void at(Time time, Task task);
  void after(Duration wait, Task task) { at(world_.now() + wait, std::move(task)); }
  void every(Duration period, const Task& task);
  void freeze(Duration time);
  void end();

 private:
  void run(uint64_t life, Task task);

  World& world_;
  uint64_t life_ = 0;
  bool frozen_ = false;
  std::vector<Task> held_;
};

// Keeps the order of things that each take their own time to arrive.
class Queue {
 public:
  Time arrival(Time soonest) { return last_ = std::max(last_, soonest); }

 private:
  Time last_;
};

}  // namespace lorafleet::simulation
