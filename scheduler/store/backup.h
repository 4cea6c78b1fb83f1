// The tar of a whole catalog: catalog.json, and then content/DIGEST/FILE for every version's files.
#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "scheduler/store/content.h"

struct archive;

namespace lorafleet::scheduler {

// Makes the tar a chunk at a time. The content must stay as long as this does.
class BackupWriter {
 public:
  BackupWriter(const ContentFolder& content, const std::vector<messages::CatalogEntry>& entries);
  BackupWriter(const BackupWriter&) = delete;  // libarchive holds the address of `output_`.
  BackupWriter& operator=(const BackupWriter&) = delete;

  bool holds(const std::string& digest) const { return digests_.contains(digest); }
  // Empty at the end. Throws if stored files no longer match their digest.
  std::string next_chunk();

 private:
  void begin_file(const std::string& path, std::span<const std::byte> bytes);
  void advance();
  void require(bool succeeded) const;

  const ContentFolder& content_;
  std::string manifest_;
  std::set<std::string> digests_;
  std::set<std::string>::const_iterator next_digest_;
  std::string folder_;  // In the tar, of `adapter_`.
  std::optional<model::MappedAdapter> adapter_;
  std::span<const model::AdapterFile> files_left_;
  std::span<const std::byte> bytes_left_;
  std::string output_;
  std::unique_ptr<archive, int (*)(archive*)> tar_;  // Null once it is complete.
};

// Writes each content's files to `folder`/DIGEST, and returns the manifest's entries. No digest is verified
// yet. Throws InputError for what is not a backup, or for a content of over `max_adapter_bytes`.
std::vector<messages::CatalogEntry> unpack_backup(const std::filesystem::path& tar,
                                                  const std::filesystem::path& folder,
                                                  uint64_t max_adapter_bytes);

}  // namespace lorafleet::scheduler
