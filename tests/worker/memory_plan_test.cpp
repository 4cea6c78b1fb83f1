// The pool's size, and the messages when memory is short.
#include "worker/engine/memory_plan.h"

#include <gmock/gmock.h>

#include "base/error.h"

namespace lorafleet::worker {
namespace {

using config::Device;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr uint64_t kGiB = uint64_t{1} << 30;

// Llama 3.1 8B: 15 GiB of weights, and pages of 2 MiB.
kernels::BackendSetup setup_on(Device device) {
  const model::ModelSpec spec{.layers = std::vector<model::LayerSpec>(32),
                              .hidden = 4096,
                              .intermediate = 14336,
                              .heads = 32,
                              .kv_heads = 8,
                              .head_dim = 128,
                              .vocab = 128256,
                              .max_positions = 4096,
                              .rope = {.rotary_dim = 128},
                              .stored_dtype = DType::kBfloat16};
  return choose_setup(spec, {}, {}, device);
}

// By default the worker is alone on the device.
int pages(Device device, const config::WorkerSettings& settings, uint64_t total_gib, uint64_t free_gib,
          uint64_t others_gib = 0) {
  return plan_pool_pages(setup_on(device), settings, device,
                         {total_gib * kGiB, free_gib * kGiB, (total_gib - free_gib - others_gib) * kGiB});
}

TEST(MemoryPlan, AGpusPoolFillsItUpToTheUtilization) {
  const uint64_t pool = 58 * kGiB - weight_bytes(setup_on(Device::kCuda));
  EXPECT_EQ(pages(Device::kCuda, {.gpu_memory_utilization = 0.75}, 80, 78), static_cast<int>(pool >> 21));
}

TEST(MemoryPlan, TheUtilizationIsThisWorkersOwnShareUpToWhatIsFree) {
  const config::WorkerSettings share = {.gpu_memory_utilization = 0.45};
  EXPECT_EQ(pages(Device::kCuda, share, 80, 42, 36), pages(Device::kCuda, share, 80, 78));
  const uint64_t pool = 18 * kGiB - weight_bytes(setup_on(Device::kCuda));
  EXPECT_EQ(pages(Device::kCuda, share, 80, 18, 60), static_cast<int>(pool >> 21));
}

TEST(MemoryPlan, ACpusPoolIsModestUnlessGiven) {
  EXPECT_EQ(pages(Device::kCpu, {}, 512, 500), 1024);
  EXPECT_EQ(pages(Device::kCpu, {.pool_bytes = 100 * kGiB}, 512, 500), 51200);
}

TEST(MemoryPlan, WhatDoesNotFitIsNamed) {
  EXPECT_THAT([] { pages(Device::kCuda, {}, 12, 11); },
              ThrowsMessage<InputError>(HasSubstr("weights take 15.0 GiB")));
  EXPECT_THAT([] { pages(Device::kCuda, {.pool_bytes = 9 * kGiB}, 24, 23); },
              ThrowsMessage<InputError>(HasSubstr("--pool-memory 9.0 GiB is too large")));
  EXPECT_THAT([] { pages(Device::kCuda, {.gpu_memory_utilization = 0.5}, 24, 23); },
              ThrowsMessage<InputError>(HasSubstr("--gpu-memory-utilization")));
}

}  // namespace
}  // namespace lorafleet::worker
