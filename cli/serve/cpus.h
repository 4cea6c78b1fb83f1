// How many CPUs this process may keep busy.
#pragma once

#include <filesystem>
#include <optional>

namespace lorafleet::cli {

// The affinity mask, or the control group's quota if that is less. A container sees all its host's CPUs, and
// threads beyond its quota stall every step.
int usable_cpus();

// In whole CPUs, rounded down but at least 1. `membership` is /proc/self/cgroup, and `mount` /sys/fs/cgroup.
std::optional<int> cpu_quota(const std::filesystem::path& membership, const std::filesystem::path& mount);

}  // namespace lorafleet::cli
