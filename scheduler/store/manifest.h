// A backup's catalog.json: every name with its versions and settings. Summaries are made again on a restore.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "messages/catalog.h"

namespace lorafleet::scheduler {

inline constexpr const char* kManifestFile = "catalog.json";

std::string write_manifest(const std::vector<messages::CatalogEntry>& entries);
// Throws InputError unless every entry is one that the store could have made.
std::vector<messages::CatalogEntry> read_manifest(std::string_view text);

}  // namespace lorafleet::scheduler
