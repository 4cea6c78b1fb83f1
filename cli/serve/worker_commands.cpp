// Shares this machine among the workers of `serve`.
#include "cli/serve/worker_commands.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <sstream>

#include "base/error.h"

namespace lorafleet::cli {
namespace {

constexpr const char* kVisibleGpus = "CUDA_VISIBLE_DEVICES";

// The variable lists indices or UUIDs of the whole machine, so a child's must be an entry of its parent's.
std::string visible_gpu(const config::Environment& environment, int index) {
  const auto visible = environment.find(kVisibleGpus);
  if (visible == environment.end()) return std::to_string(index);
  std::istringstream entries(visible->second);
  std::string entry;
  for (int i = 0; i <= index; ++i) std::getline(entries, entry, ',');
  return entry;
}

// Settings reach a worker by its flags alone, and the gateway's key never does.
std::vector<std::string> worker_environment(const config::Environment& parent, int gpus, int replica) {
  config::Environment own = parent;
  std::erase_if(own, [](const auto& entry) { return entry.first.starts_with(config::kVariablePrefix); });
  std::vector<std::string> taken(gpus);
  for (int gpu = 0; gpu < gpus; ++gpu) taken[gpu] = visible_gpu(parent, replica * gpus + gpu);
  if (gpus > 0) own[kVisibleGpus] = fmt::format("{}", fmt::join(taken, ","));
  std::vector<std::string> entries;
  entries.reserve(own.size());
  for (const auto& [name, value] : own) entries.push_back(fmt::format("{}={}", name, value));
  return entries;
}

std::vector<std::string> worker_arguments(const config::Settings& settings, Machine machine, int replica) {
  const int replicas = settings.replicas;
  std::vector<std::string> arguments = {"worker"};
  arguments.insert(arguments.end(), settings.worker_flags.begin(), settings.worker_flags.end());
  // A worker that is restarted after its GPU has failed must not come back on the CPU.
  if (machine.gpus > 0 && settings.worker.device == config::Device::kAuto) {
    std::erase(arguments, "--device=auto");
    arguments.emplace_back("--device=cuda");
  }
  if (!settings.worker.threads) {
    const int share = machine.cpus / replicas + (replica < machine.cpus % replicas ? 1 : 0);
    arguments.push_back(fmt::format("--threads={}", std::max(1, share)));
  }
  // An id that outlasts the process keeps its merge through a restart.
  const std::string name = settings.worker.name.empty() ? "worker" : settings.worker.name;
  arguments.push_back(replicas == 1 ? fmt::format("--name={}", name)
                                    : fmt::format("--name={}-{}", name, replica));
  if (replica == 0 && !settings.worker.merge.empty()) arguments.push_back("--merge=" + settings.worker.merge);
  return arguments;
}

}  // namespace

std::vector<Launch> plan_replicas(const config::Settings& settings, const config::Environment& environment,
                                  Machine machine) {
  const int gpus_each = machine.gpus > 0 ? settings.worker.tp : 0;
  if (settings.replicas * gpus_each > machine.gpus) {
    throw InputError(
        fmt::format("--replicas {} with --tp {} needs {} GPUs, but {} visible; give fewer, or --device cpu",
                    settings.replicas, gpus_each, settings.replicas * gpus_each,
                    machine.gpus == 1 ? "1 is" : fmt::format("{} are", machine.gpus)));
  }
  std::vector<Launch> launches;
  launches.reserve(settings.replicas);
  for (int replica = 0; replica < settings.replicas; ++replica) {
    launches.push_back(
        {worker_arguments(settings, machine, replica), worker_environment(environment, gpus_each, replica)});
  }
  return launches;
}

}  // namespace lorafleet::cli
