// Chooses a worker's device, number type and limits, and how its memory is spent.
#pragma once

#include <string>

#include "config/settings.h"
#include "kernels/backend.h"

namespace lorafleet::worker {

// Never Device::kAuto.
config::Device choose_device(config::Device asked);

kernels::BackendSetup choose_setup(model::ModelSpec spec, const config::RoleSettings& role,
                                   const config::WorkerSettings& settings, config::Device device);

uint64_t weight_bytes(const kernels::BackendSetup& setup);

// `memory` is the device's before the weights are loaded. Throws InputError if they or the pool do not fit.
int plan_pool_pages(const kernels::BackendSetup& setup, const config::WorkerSettings& settings,
                    config::Device device, kernels::DeviceMemory memory);

std::string describe_pool(const model::PageLayout& layout, int pages);
std::string format_bytes(uint64_t bytes);

}  // namespace lorafleet::worker
