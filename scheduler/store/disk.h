// What the standard library lacks for files and folders. Failures throw std::filesystem::filesystem_error.
#pragma once

#include <filesystem>
#include <optional>

#include "model/formats/descriptor.h"

namespace lorafleet::scheduler {

void sync_to_disk(const std::filesystem::path& path);

// Nothing if another process holds the lock. It lasts as long as the descriptor.
std::optional<model::Descriptor> try_lock(const std::filesystem::path& path);

}  // namespace lorafleet::scheduler
