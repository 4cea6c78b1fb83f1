// A digest of all of a checkpoint's weights, which tells fine-tunes, revisions and damaged copies apart.
#pragma once

#include <filesystem>
#include <string>

namespace lorafleet::model {

// Of the tensors' names, types, shapes and bytes, however the files divide them. Data folders hold it, so it
// must never change. The result is kept in `cache_dir`, unless that is empty, until a file changes. Throws
// InputError if the folder has no whole checkpoint.
std::string digest_weights(const std::filesystem::path& folder, const std::filesystem::path& cache_dir);

}  // namespace lorafleet::model
