// A backup's catalog.json: every name with its versions and settings. Summaries are made again on a restore.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "messages/catalog.h"

namespace lorafleet::scheduler {

inline constexpr const char* kManifestFile = "catalog.json";
// The other parts of a backup, besides the jobs and the usage. Format 1 has only the first.
inline constexpr std::string_view kContentPrefix = "content/";
inline constexpr std::string_view kLeftOutPrefix = "left-out/";  // Then what was damaged. The text says how.
inline constexpr const char* kEndFile = "end";

struct Manifest {
  int format = 0;
  std::vector<messages::CatalogEntry> entries;
  std::vector<messages::CatalogEntry> deleted;  // Names whose version numbers must not be used again.
};

std::string write_manifest(const std::vector<messages::CatalogEntry>& entries,
                           const std::vector<messages::CatalogEntry>& deleted);
// Throws InputError unless every entry is one that the store could have made.
Manifest read_manifest(std::string_view text);

}  // namespace lorafleet::scheduler
