// What the standard library lacks for files and folders. Failures throw std::filesystem::filesystem_error.
#pragma once

#include <algorithm>
#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

#include "base/descriptor.h"

namespace lorafleet::scheduler {

// By their spelling alone. A folder lies within itself.
inline bool lies_within(const std::filesystem::path& folder, const std::filesystem::path& path) {
  return std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first == folder.end();
}

void sync_to_disk(const std::filesystem::path& path);
// They lie on one file system. For many, all of that is synced at once, which waits for the disk only once.
void sync_to_disk(const std::vector<std::filesystem::path>& paths);

// Nothing if another process holds the lock. It lasts as long as the descriptor.
std::optional<Descriptor> try_lock(const std::filesystem::path& path);

// Creates the file if need be.
void append_to(const std::filesystem::path& file, std::string_view bytes);

// A new, empty folder within `parent`, which goes with this object.
class ScratchFolder {
 public:
  explicit ScratchFolder(const std::filesystem::path& parent);
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace lorafleet::scheduler
