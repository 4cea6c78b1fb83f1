// Opens a node's devices, loads them side by side, and sizes the pools for the rank with the least room.
#include "worker/shards.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <future>

#include "config/error.h"
#include "worker/memory_plan.h"

namespace lorafleet::worker {
namespace {

std::vector<std::unique_ptr<kernels::Collectives>> connect(const kernels::GroupSetup& group,
                                                           config::Device device) {
  if (group.ranks() == 1) return {};
  if (device == config::Device::kCpu) return make_cpu_collectives(group);
  if (const int gpus = kernels::cuda_device_count(); gpus < group.node_ranks) {
    throw InputError(fmt::format("--tp {} needs {} GPU{} on this node, and CUDA sees {}", group.ranks(),
                                 group.node_ranks, group.node_ranks == 1 ? "" : "s", gpus));
  }
  return make_cuda_collectives(group);
}

}  // namespace

Shards::Shards(model::ModelSpec spec, const config::RoleSettings& role,
               const config::WorkerSettings& settings, kernels::GroupSetup group, const Ending& ending)
    : spec_(std::move(spec)),
      settings_(settings),
      device_(choose_device(settings.device)),
      group_(std::move(group)),
      collectives_(connect(group_, device_)),
      shards_(group_.node_ranks),
      abort_(ending.token(), [this] {
        for (const auto& end : collectives_) end->abort();
      }) {
  for_each([&](int index, Shard& shard) {
    shard.setup = choose_setup(spec_, role, settings_, device_, index);
    if (!collectives_.empty()) shard.setup.collectives = collectives_[index].get();
    shard.backend = make_backend(shard.setup, device_);
    plan_pool_pages(shard.setup, settings_, device_, rank_memory(*shard.backend, settings_, device_));
  });
}

int Shards::load(const model::Checkpoint* checkpoint) {
  const kernels::BackendSetup& setup = first().setup;
  const std::string on_ranks = setup.parallel()
                                   ? fmt::format(", for each of ranks {} to {} of {}", group_.first_rank(),
                                                 group_.first_rank() + count() - 1, group_.ranks())
                                   : "";
  spdlog::info("loading {} of {} weights{} on {}{}", format_bytes(weight_bytes(setup)),
               name_of(setup.pages.dtype), describe_quantization(setup.spec), first().backend->device_name(),
               on_ranks);
  for_each([&](int /*index*/, Shard& shard) {
    shard.decoder.emplace(*shard.backend, shard.setup.spec,
                          load_weights(*shard.backend, spec_, checkpoint, {}, shard.setup.tp_rank));
  });

  int pages = std::numeric_limits<int>::max();
  for (const Shard& shard : shards_) {
    // The activations and the weights' padding have taken their part by now.
    kernels::DeviceMemory memory = rank_memory(*shard.backend, settings_, device_);
    memory.free_bytes += weight_bytes(shard.setup);
    pages = std::min(pages, plan_pool_pages(shard.setup, settings_, device_, memory));
  }
  if (group_.nodes > 1) {
    for (const std::string& theirs : group_.exchange(std::to_string(pages)))
      pages = std::min(pages, std::stoi(theirs));
  }
  for_each([&](int /*index*/, Shard& shard) { shard.backend->make_pool(pages); });
  spdlog::info("the pool{} is {}", setup.parallel() ? " of each rank" : "",
               describe_pool(setup.pages, pages));
  return pages;
}

void Shards::for_each(const std::function<void(int, Shard&)>& work) {
  // Each future waits for its thread when it is destroyed.
  std::vector<std::future<void>> others;
  for (int index = 1; index < count(); ++index)
    others.push_back(std::async(std::launch::async, [&, index] { work(index, shards_[index]); }));
  work(0, shards_.front());
  for (std::future<void>& other : others) other.get();
}

}  // namespace lorafleet::worker
