// Opens a node's devices, loads them side by side, and sizes the pools for the rank with the least room.
#include "worker/engine/devices.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <atomic>
#include <future>

#include "base/error.h"
#include "worker/engine/memory_plan.h"
#include "worker/watchdog.h"

namespace lorafleet::worker {
namespace {

// Joining NCCL and the first steps take longer than later steps: kernels may have to be compiled.
constexpr int kStartTimeouts = 5;

std::jthread watch_start(const config::WorkerSettings& settings, Shutdown& shutdown, const char* stage,
                         std::function<Progress()> progress) {
  const std::chrono::milliseconds timeout(int64_t{kStartTimeouts} * settings.step_timeout_ms);
  return watch(timeout, std::move(progress), [=, &shutdown] {
    shutdown.fail(
        fmt::format("{} made no progress for {} ms ({} times --step-timeout-ms): a GPU or a rank hangs",
                    stage, timeout.count(), kStartTimeouts));
  });
}

std::vector<std::unique_ptr<kernels::Collectives>> connect(kernels::GroupSetup group, config::Device device,
                                                           const config::WorkerSettings& settings,
                                                           Shutdown& shutdown) {
  if (group.ranks() == 1) return {};
  if (device == config::Device::kCpu) return make_cpu_collectives(group);
  if (const int gpus = kernels::cuda_device_count(); gpus < group.node_ranks) {
    throw InputError(fmt::format("--tp {} needs {} GPU{} on this node, and CUDA sees {}", group.ranks(),
                                 group.node_ranks, group.node_ranks == 1 ? "" : "s", gpus));
  }
  group.on_failure = shutdown.on_fatal();
  const std::jthread watchdog = watch_start(settings, shutdown, "joining the NCCL group", [] { return 0; });
  return make_cuda_collectives(group);
}

}  // namespace

RankDevices::RankDevices(model::ModelSpec spec, const config::RoleSettings& role,
                         const config::WorkerSettings& settings, kernels::GroupSetup group,
                         Shutdown& shutdown)
    : spec_(std::move(spec)),
      settings_(settings),
      device_(choose_device(settings.device)),
      shutdown_(shutdown),
      group_(std::move(group)),
      collectives_(connect(group_, device_, settings_, shutdown)),
      shards_(group_.node_ranks),
      abort_(shutdown.token(), [this] {
        for (const auto& end : collectives_) end->abort();
      }) {
  for_each([&](int index, Shard& shard) {
    shard.setup = choose_setup(spec_, role, settings_, device_, index);
    if (!collectives_.empty()) shard.setup.collectives = collectives_[index].get();
    shard.backend = make_backend(shard.setup, device_);
    shard.decoder.emplace(*shard.backend, shard.setup.spec, Weights{});
    plan_pool_pages(shard.setup, settings_, device_, rank_memory(*shard.backend, settings_, device_));
  });
}

int RankDevices::load(const model::Checkpoint* checkpoint) {
  const kernels::BackendSetup& setup = first().setup;
  const std::string on_ranks = setup.parallel()
                                   ? fmt::format(", for each of ranks {} to {} of {}", group_.first_rank(),
                                                 group_.first_rank() + count() - 1, group_.ranks())
                                   : "";
  spdlog::info("loading {} of {} weights{} on {}{}", format_bytes(weight_bytes(setup)),
               name_of(setup.weight_dtype()), describe_quantization(setup.spec),
               first().backend->device_name(), on_ranks);
  for_each([&](int /*index*/, Shard& shard) {
    shard.decoder->replace_weights([&] {
      return load_weights(*shard.backend, spec_, checkpoint, {}, shard.setup.tp_rank,
                          shard.setup.offloaded_layers);
    });
  });
  if (spec_.vision) load_tower(checkpoint);

  // What kernels and graphs take is known only after steps have run, and steps need a pool. So a GPU runs
  // them in a small one first. Graphs hold the pool's address, so they are recorded again for the real one.
  int trial_pages = 0;
  if (device_ == config::Device::kCuda) {
    trial_pages = WarmUp(spec_, setup).pages();
    for_each([&](int /*index*/, Shard& shard) { shard.backend->make_pool(trial_pages); });
    if (group_.nodes > 1) group_.exchange("loaded");  // Another node's slow disk is no hang.
    warm_up(trial_pages, WarmUp::Steps::kAll);
  }
  const int pages = make_pools(trial_pages * setup.pages.page_bytes());
  if (device_ == config::Device::kCuda) warm_up(pages, WarmUp::Steps::kRecorded);
  return pages;
}

// Text is served even if the tower cannot be.
void RankDevices::load_tower(const model::Checkpoint* checkpoint) {
  try {
    if (checkpoint == nullptr) throw InputError("a worker with --load-format dummy has no tower");
    const kernels::BackendSetup setup = Tower::setup_beside(first().setup);
    tower_ = std::make_unique<Tower>(spec_.vision, *checkpoint, setup, make_backend(setup, device_));
    checkpoint->release_pages();
  } catch (const InputError& error) {
    why_no_tower_ = error.what();
    spdlog::warn("images will be refused: {}", why_no_tower_);
  }
}

void RankDevices::warm_up(int pages, WarmUp::Steps steps) {
  std::atomic<uint64_t> steps_run = 0;
  const std::jthread watchdog =
      watch_start(settings_, shutdown_, "the warm-up", [&] { return steps_run.load(); });
  for_each([&](int /*index*/, Shard& shard) {
    try {
      WarmUp(spec_, shard.setup).run(*shard.backend, *shard.decoder, pages, steps, [&] { ++steps_run; });
    } catch (const std::exception& error) {
      // The other ranks wait for this one in a collective, so the exception alone would never arrive.
      shutdown_.fail(
          fmt::format("rank {} failed in the warm-up: {}", shard.setup.tp_rank.index, error.what()));
      throw;
    }
  });
}

int RankDevices::make_pools(uint64_t replaced_bytes) {
  const kernels::BackendSetup& setup = first().setup;
  int pages = std::numeric_limits<int>::max();
  for (const Shard& shard : shards_) {
    // The plan counts the weights itself. Their padding and all scratch space have taken their part by now.
    kernels::DeviceMemory memory = rank_memory(*shard.backend, settings_, device_);
    const uint64_t counted_twice = weight_bytes(shard.setup) + replaced_bytes;
    memory.free_bytes += counted_twice;
    memory.own_bytes -= std::min(memory.own_bytes, counted_twice);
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

void RankDevices::for_each(const std::function<void(int, Shard&)>& work) {
  // Each future waits for its thread when it is destroyed.
  std::vector<std::future<void>> others;
  for (int index = 1; index < count(); ++index)
    others.push_back(std::async(std::launch::async, [&, index] { work(index, shards_[index]); }));
  work(0, shards_.front());
  for (std::future<void>& other : others) other.get();
}

}  // namespace lorafleet::worker
