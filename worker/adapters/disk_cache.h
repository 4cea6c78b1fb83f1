// Adapters' files on the worker's own disk, by cache key, so that each is fetched once and outlives a
// restart.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "base/descriptor.h"
#include "base/lru.h"
#include "worker/adapters/content.h"

namespace lorafleet::worker {

// Drops the adapter that was used longest ago. No fault of the disk is an error: it makes a miss.
class DiskCache {
 public:
  // Takes the first numbered folder in `root` that no other worker holds. With no root or no capacity, it
  // keeps nothing.
  DiskCache(const std::filesystem::path& root, uint64_t capacity_bytes);

  std::optional<Content> find(const std::string& key);          // Verified.
  void insert(const std::string& key, const Content& content);  // After a miss.

 private:
  void take_folder(const std::filesystem::path& root);
  void list_folder();
  void make_room(uint64_t bytes);
  void remove_files(const std::string& key) const;

  uint64_t capacity_bytes_;
  std::filesystem::path folder_;
  std::optional<Descriptor> lock_;
  Lru<std::string> keys_;
  bool warned_ = false;
};

}  // namespace lorafleet::worker
