// A tar, compressed or not, or a zip. No path inside it ever becomes a path on disk.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/mapped_file.h"

namespace lorafleet::model {

class Archive {
 public:
  struct Entry {
    size_t index = 0;
    uint64_t size = 0;  // As its header claims.
    std::string link;   // The entry that it stands for, if it is a link.
    bool is_repeated = false;
    bool is_special = false;  // A device or a pipe.
  };

  // Lists it. Throws InputError if it is no archive, is cut short, or has a path or link that leaves it.
  // At most `max_bytes` are ever extracted.
  Archive(const std::filesystem::path& file, uint64_t max_bytes);

  // All but the folders, by a path without "." or "..".
  const std::map<std::string, Entry>& entries() const { return entries_; }

  // Writes the entries to numbered files in `folder`, and returns those in the same order. Throws InputError,
  // or std::filesystem::filesystem_error if one cannot be written.
  std::vector<std::filesystem::path> extract(std::span<const std::string> paths,
                                             const std::filesystem::path& folder) const;

 private:
  const Entry& content_of(const std::string& path) const;

  MappedFile file_;
  uint64_t max_bytes_;
  std::map<std::string, Entry> entries_;
};

}  // namespace lorafleet::model
