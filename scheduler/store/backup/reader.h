// Unpacks a backup of any format.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <set>
#include <string>

#include "scheduler/store/backup/manifest.h"

namespace lorafleet::scheduler {

struct UnpackedBackup {
  Manifest manifest;
  std::set<std::string> digests;                // None is verified yet.
  std::map<std::string, std::string> left_out;  // Why, by digest or file name.
};

// Writes each content's files to `folder`/DIGEST, and the jobs and the usage as a data folder has them.
// Throws InputError for what is not a whole backup, or for a content of over `max_adapter_bytes`.
UnpackedBackup unpack_backup(const std::filesystem::path& tar, const std::filesystem::path& folder,
                             uint64_t max_adapter_bytes);

}  // namespace lorafleet::scheduler
