// The worker role: one replica of the model, or one node of a replica. It runs the steps that the scheduler
// sends.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "config/settings.h"

namespace lorafleet::worker {

class Worker {
 public:
  // Waits for the other nodes of its group, loads the model, and then serves on its own threads until
  // destroyed. Throws InputError for a model that is unusable or does not fit. `on_fatal` is called, from any
  // thread, if the role cannot go on.
  Worker(const config::RoleSettings& role, const config::WorkerSettings& settings,
         const std::function<void(const std::string& reason)>& on_fatal);
  ~Worker();

  // Asks the scheduler to move this replica's requests away, and takes no more. Returns once they are gone,
  // at once if there is no link, or after `timeout`.
  void drain(std::chrono::milliseconds timeout);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

// For --dry-run: how the device's memory would be spent, from config.json alone.
std::string describe_memory_plan(const config::RoleSettings& role, const config::WorkerSettings& settings);

// The GPUs that this process could use.
int visible_gpus();

}  // namespace lorafleet::worker
