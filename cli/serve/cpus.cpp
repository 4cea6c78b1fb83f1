// How many CPUs this process may keep busy.
#include "cli/serve/cpus.h"

#include <sched.h>

#include <algorithm>
#include <fstream>
#include <string>
#include <thread>

namespace lorafleet::cli {
namespace {

namespace fs = std::filesystem;

// No limit is written "max" in version 2 of control groups, and -1 in version 1.
std::optional<int> read_quota(std::istream& quota_file, std::istream& period_file) {
  int64_t quota = 0;
  int64_t period = 0;
  if (!(quota_file >> quota) || !(period_file >> period) || quota <= 0 || period <= 0) return std::nullopt;
  return static_cast<int>(std::max<int64_t>(1, quota / period));
}

fs::path own_group(const fs::path& membership) {
  std::ifstream file(membership);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("0::/")) return line.substr(4);
  }
  return {};
}

}  // namespace

std::optional<int> cpu_quota(const fs::path& membership, const fs::path& mount) {
  std::ifstream old_quota(mount / "cpu/cpu.cfs_quota_us");
  std::ifstream old_period(mount / "cpu/cpu.cfs_period_us");
  std::optional<int> least = read_quota(old_quota, old_period);
  for (fs::path group = own_group(membership);; group = group.parent_path()) {
    std::ifstream limit(mount / group / "cpu.max");
    if (const auto quota = read_quota(limit, limit)) least = std::min(*quota, least.value_or(*quota));
    if (group.empty()) return least;
  }
}

int usable_cpus() {
  cpu_set_t allowed;
  const int cpus = sched_getaffinity(0, sizeof allowed, &allowed) == 0
                       ? CPU_COUNT(&allowed)
                       : std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
  return std::min(cpus, cpu_quota("/proc/self/cgroup", "/sys/fs/cgroup").value_or(cpus));
}

}  // namespace lorafleet::cli
