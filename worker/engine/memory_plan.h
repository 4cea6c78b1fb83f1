// Chooses a worker's device, number type and limits, and how its memory is spent.
#pragma once

#include <string>

#include "base/progress.h"
#include "config/settings.h"
#include "kernels/backend.h"

namespace lorafleet::worker {

// Never Device::kAuto.
config::Device choose_device(config::Device asked);

// Throws InputError if --tp, --nodes and --node-rank do not fit each other or the model.
void check_split(const model::ModelSpec& spec, const config::WorkerSettings& settings);

// As messages::Register has it.
int cheap_rows(const model::ModelSpec& spec, config::Device device);

// For the rank that is at `place` among this node's.
kernels::BackendSetup choose_setup(const model::ModelSpec& spec, const config::RoleSettings& role,
                                   const config::WorkerSettings& settings, config::Device device,
                                   int place = 0);

std::unique_ptr<kernels::Backend> make_backend(const kernels::BackendSetup& setup, config::Device device);

// What one rank can count on. Those on the CPU share the host's.
kernels::DeviceMemory rank_memory(const kernels::Backend& backend, const config::WorkerSettings& settings,
                                  config::Device device);

uint64_t weight_bytes(const kernels::BackendSetup& setup);  // Of the rank's slice.

// `memory` is the device's before the weights are loaded. Throws InputError if they or the pool do not fit.
int plan_pool_pages(const kernels::BackendSetup& setup, const config::WorkerSettings& settings,
                    config::Device device, kernels::DeviceMemory memory);

// For --dry-run. It opens one device, and connects to no other rank.
std::string describe_plan(const model::ModelSpec& spec, const config::RoleSettings& role,
                          const config::WorkerSettings& settings);
// To follow the name of the number type. Empty for float weights.
std::string describe_quantization(const model::ModelSpec& spec);
std::string describe_pool(const model::PageLayout& layout, int pages);

}  // namespace lorafleet::worker
