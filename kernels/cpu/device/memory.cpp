// Maps host memory, and reads its limits from /proc and the control groups.
#include "kernels/cpu/device/memory.h"

#include <fmt/core.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <limits>
#include <optional>
#include <system_error>
#include <utility>

#include "base/error.h"

namespace lorafleet::kernels::cpu {
namespace {

namespace fs = std::filesystem;

constexpr size_t kHugePageBytes = size_t{2} << 20;

size_t whole_pages(size_t bytes) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  return (bytes + page - 1) / page * page;
}

// Empty for a missing file, and for "max".
std::optional<uint64_t> read_number(const fs::path& path) {
  uint64_t value = 0;
  if (std::ifstream(path) >> value) return value;
  return {};
}

// From a file of lines "name value ...".
std::optional<uint64_t> read_field(const fs::path& path, std::string_view name) {
  std::ifstream file(path);
  uint64_t value = 0;
  for (std::string word; file >> word >> value;
       file.ignore(std::numeric_limits<std::streamsize>::max(), '\n')) {
    if (word == name) return value;
  }
  return {};
}

struct CgroupFiles {
  const char* mount;
  const char* limit;
  const char* usage;
  const char* active_cache;
  const char* inactive_cache;
};

constexpr CgroupFiles kCgroupV2 = {"sys/fs/cgroup", "memory.max", "memory.current", "active_file",
                                   "inactive_file"};
constexpr CgroupFiles kCgroupV1 = {"sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes",
                                   "total_active_file", "total_inactive_file"};

// A group's usage includes the file cache (the weights just read), which the kernel gives up on demand.
void apply_limit(const fs::path& folder, const CgroupFiles& files, DeviceMemory& memory) {
  const auto limit = read_number(folder / files.limit);
  if (!limit) return;
  const uint64_t usage = read_number(folder / files.usage).value_or(0);
  const uint64_t cache = read_field(folder / "memory.stat", files.active_cache).value_or(0) +
                         read_field(folder / "memory.stat", files.inactive_cache).value_or(0);
  const uint64_t used = usage - std::min(usage, cache);
  memory.total_bytes = std::min(memory.total_bytes, *limit);
  memory.free_bytes = std::min(memory.free_bytes, *limit - std::min(*limit, used));
}

// Every ancestor's limit binds too. In a container, the mount's own folder is the container's group.
void apply_limits(const fs::path& root, const CgroupFiles& files, const fs::path& group,
                  DeviceMemory& memory) {
  fs::path folder = root / files.mount;
  apply_limit(folder, files, memory);
  for (const fs::path& part : group.relative_path()) apply_limit(folder /= part, files, memory);
}

}  // namespace

Mapping::Mapping(size_t bytes, PageSize page_size) : size_(bytes) {
  if (bytes == 0) return;
  // Huge pages cover only aligned ranges, so take extra room and give back both ends.
  const bool huge = page_size == PageSize::kHuge && bytes >= kHugePageBytes;
  const size_t length = whole_pages(bytes);
  const size_t extra = huge ? kHugePageBytes : 0;
  void* start = mmap(nullptr, length + extra, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) {
    throw InputError(
        fmt::format("cannot take {} MiB of memory: {}", bytes >> 20, std::generic_category().message(errno)));
  }
  data_ = static_cast<std::byte*>(start);
  if (!huge) return;
  const size_t head = -reinterpret_cast<uintptr_t>(start) % kHugePageBytes;
  data_ += head;
  if (head > 0) munmap(start, head);
  munmap(data_ + length, extra - head);
  madvise(data_, length, MADV_HUGEPAGE);
}

Mapping::Mapping(Mapping&& other) noexcept
    : data_(std::exchange(other.data_, nullptr)), size_(std::exchange(other.size_, 0)) {}

Mapping& Mapping::operator=(Mapping&& other) noexcept {
  std::swap(data_, other.data_);
  std::swap(size_, other.size_);
  return *this;
}

Mapping::~Mapping() {
  if (data_ != nullptr) munmap(data_, size_);
}

void Mapping::poison() const { std::fill_n(data_, size_, std::byte{0xff}); }

DeviceMemory host_memory(const fs::path& root) {
  const auto meminfo = [&](std::string_view name, int pages_setting) {
    const auto kib = read_field(root / "proc/meminfo", name);
    return kib ? *kib << 10 : static_cast<uint64_t>(sysconf(pages_setting)) * sysconf(_SC_PAGESIZE);
  };
  DeviceMemory memory{meminfo("MemTotal:", _SC_PHYS_PAGES), meminfo("MemAvailable:", _SC_AVPHYS_PAGES)};

  // A line is "id:controllers:path"; version 2 names no controller.
  std::ifstream groups(root / "proc/self/cgroup");
  std::string id;
  std::string controllers;
  std::string path;
  while (std::getline(groups, id, ':') && std::getline(groups, controllers, ':') &&
         std::getline(groups, path)) {
    if (controllers.empty()) apply_limits(root, kCgroupV2, path, memory);
    if (controllers.find("memory") != std::string::npos) apply_limits(root, kCgroupV1, path, memory);
  }
  return memory;
}

}  // namespace lorafleet::kernels::cpu
