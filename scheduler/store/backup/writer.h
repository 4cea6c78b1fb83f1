// Makes a backup's tar: the catalog, the jobs, the usage and every adapter's files. docs/catalog.md has the
// layout.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/mapped_file.h"
#include "messages/catalog.h"
#include "scheduler/storage/disk.h"
#include "scheduler/store/backup/records.h"
#include "scheduler/store/content.h"

struct archive;

namespace lorafleet::scheduler {

// It goes a chunk at a time. The content must stay as long as this does. What is damaged is left out, and
// named in the tar and in the log.
class BackupWriter {
 public:
  BackupWriter(const std::filesystem::path& data_dir, const ContentFolder& content,
               const std::vector<messages::CatalogEntry>& entries,
               const std::vector<messages::CatalogEntry>& deleted);
  BackupWriter(const BackupWriter&) = delete;  // libarchive holds the address of `output_`.
  BackupWriter& operator=(const BackupWriter&) = delete;

  bool holds(const std::string& digest) const { return users_.contains(digest); }
  std::string next_chunk();  // Empty at the end.

 private:
  void advance();
  void begin_content(const std::string& digest, const std::string& users);
  void begin_file(const std::string& path, std::span<const std::byte> bytes);
  void begin_text(const std::string& path, std::string text);
  void require(bool succeeded) const;

  const ContentFolder& content_;
  ScratchFolder scratch_;
  RecordsSnapshot records_;
  std::map<std::string, std::string> users_;  // By digest, the versions that have it.
  std::map<std::string, std::string>::const_iterator next_digest_;
  bool ended_ = false;
  // What `bytes_left_` lies in.
  std::string text_;
  std::optional<MappedFile> record_;
  std::optional<model::MappedAdapter> adapter_;
  std::string folder_;  // In the tar, of `adapter_`.
  std::span<const model::AdapterFile> files_left_;
  std::span<const std::byte> bytes_left_;
  std::string output_;
  std::unique_ptr<archive, int (*)(archive*)> tar_;  // Null once it is complete.
};

}  // namespace lorafleet::scheduler
