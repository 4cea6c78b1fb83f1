// Shares the data folder's disk: a quota for each tenant, and a reserve, so that deleting and cancelling
// always work.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <mutex>
#include <string>
#include <unordered_map>

#include "messages/requests.gen.h"

namespace lorafleet::scheduler {

// For any thread. The empty tenant, an operator, has no quota.
class DiskRoom {
 public:
  enum class Use : uint8_t { kAdapters, kFiles, kTraining };

  explicit DiskRoom(std::filesystem::path data_dir);

  void set_quotas(const messages::StorageQuotas& given);
  void set_used(const std::string& tenant, Use use, uint64_t bytes);
  void add_used(const std::string& tenant, Use use, uint64_t bytes);

  bool is_over_quota(const std::string& tenant) const;
  // Throws a 413 unless the tenant may store so much more.
  void require_quota(const std::string& tenant, uint64_t bytes) const;
  // What is free beyond the reserve.
  uint64_t spare_bytes() const;
  // Throws what a full disk would, unless so much is spare.
  void require_spare(uint64_t bytes);

  // For a write that makes room. If another program has filled the disk, it gives up a file that is kept for
  // this.
  void even_if_full(const std::function<void()>& write);

 private:
  uint64_t quota_of(const std::string& tenant) const;
  uint64_t used_by(const std::string& tenant) const;
  void keep_ballast();

  std::filesystem::path data_dir_;
  uint64_t disk_bytes_;
  mutable std::mutex mutex_;
  std::unordered_map<std::string, uint64_t> quotas_;
  std::unordered_map<std::string, std::array<uint64_t, 3>> used_;
  bool has_ballast_ = false;
};

}  // namespace lorafleet::scheduler
