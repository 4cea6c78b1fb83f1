// Asks the file system how much is free before each write that a client causes.
#include "scheduler/storage/room.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <system_error>
#include <utility>

#include "base/descriptor.h"
#include "scheduler/storage/refusal.h"

namespace lorafleet::scheduler {
namespace {

constexpr uint64_t kDefaultQuotasPerDisk = 4;
// The reserve is a third of the disk, or this much.
constexpr uint64_t kMostReservedBytes = uint64_t{256} << 20;
constexpr uint64_t kMostBallastBytes = uint64_t{4} << 20;
constexpr const char* kBallastFile = "reserve";

}  // namespace

DiskRoom::DiskRoom(std::filesystem::path data_dir)
    : data_dir_(std::move(data_dir)), disk_bytes_(std::filesystem::space(data_dir_).capacity) {
  if (spare_bytes() > 0) keep_ballast();
}

void DiskRoom::set_quotas(const messages::StorageQuotas& given) {
  const std::scoped_lock lock(mutex_);
  quotas_.clear();
  for (const auto& [tenant, bytes] : given.quotas) quotas_.emplace(tenant, bytes);
}

void DiskRoom::set_used(const std::string& tenant, Use use, uint64_t bytes) {
  const std::scoped_lock lock(mutex_);
  used_[tenant][static_cast<size_t>(use)] = bytes;
}

void DiskRoom::add_used(const std::string& tenant, Use use, uint64_t bytes) {
  const std::scoped_lock lock(mutex_);
  used_[tenant][static_cast<size_t>(use)] += bytes;
}

uint64_t DiskRoom::quota_of(const std::string& tenant) const {
  if (tenant.empty()) return UINT64_MAX;
  const auto found = quotas_.find(tenant);
  return found != quotas_.end() ? found->second : disk_bytes_ / kDefaultQuotasPerDisk;
}

uint64_t DiskRoom::used_by(const std::string& tenant) const {
  const auto found = used_.find(tenant);
  return found == used_.end() ? 0 : std::reduce(found->second.begin(), found->second.end());
}

bool DiskRoom::is_over_quota(const std::string& tenant) const {
  const std::scoped_lock lock(mutex_);
  return used_by(tenant) > quota_of(tenant);
}

void DiskRoom::require_quota(const std::string& tenant, uint64_t bytes) const {
  const std::scoped_lock lock(mutex_);
  if (used_by(tenant) + bytes <= quota_of(tenant)) return;
  throw StatusError(
      413, fmt::format("the tenant {} stores {} bytes, and {} more are over its storage quota of {}; delete "
                       "files or adapters, or have an operator raise its `storage`",
                       tenant, used_by(tenant), bytes, quota_of(tenant)));
}

uint64_t DiskRoom::spare_bytes() const {
  const uint64_t free = std::filesystem::space(data_dir_).available;
  return free - std::min({free, disk_bytes_ / 3, kMostReservedBytes});
}

void DiskRoom::require_spare(uint64_t bytes) {
  if (spare_bytes() <= bytes) throw std::system_error(std::make_error_code(std::errc::no_space_on_device));
  keep_ballast();
}

void DiskRoom::keep_ballast() {
  const std::scoped_lock lock(mutex_);
  if (std::exchange(has_ballast_, true)) return;
  const Descriptor file(open((data_dir_ / kBallastFile).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0644));
  posix_fallocate(file.number(), 0, static_cast<off_t>(std::min(disk_bytes_ / 16, kMostBallastBytes)));
}

void DiskRoom::even_if_full(const std::function<void()>& write) {
  try {
    return write();
  } catch (const std::system_error& error) {
    const std::scoped_lock lock(mutex_);
    if (!is_full_disk(error) || !std::filesystem::remove(data_dir_ / kBallastFile)) throw;
    has_ballast_ = false;
  }
  write();
}

}  // namespace lorafleet::scheduler
