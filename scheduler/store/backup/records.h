// The jobs and the usage of a data folder, as they are at one moment, for a backup.
#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace lorafleet::scheduler {

struct RecordsSnapshot {
  std::vector<std::string> files;        // Their paths within the snapshot's folder, and within a backup.
  std::set<std::string> pinned_digests;  // Of the adapters that unfinished jobs need.
  std::map<std::string, std::string> left_out;  // Why, by file name.
};

// `folder` is empty, and on the same file system. The services may go on meanwhile. Throws only for a full
// disk.
RecordsSnapshot snapshot_records(const std::filesystem::path& data_dir, const std::filesystem::path& folder);

}  // namespace lorafleet::scheduler
