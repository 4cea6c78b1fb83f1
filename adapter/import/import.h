// Finds the adapter in what a user gives: a folder, a tar, a zip or a .nemo archive.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "adapter/adapter.h"
#include "base/error.h"
#include "base/mapped_file.h"

namespace lorafleet::model {

// The order of the rows of NeMo's fused QKV adapter, which its files do not state: for each KV head its
// queries, key and value, or all queries, then all keys, then all values. Other formats ignore it.
enum class QkvLayout : uint8_t { kGrouped, kConcatenated };

QkvLayout parse_qkv_layout(std::string_view text);  // Empty is kGrouped. Throws InputError.

// The adapter's files, or what an archive unpacks to, pass ImportOptions::max_bytes.
class AdapterTooLargeError : public InputError {
 public:
  using InputError::InputError;
};

struct ImportOptions {
  QkvLayout qkv_layout = QkvLayout::kGrouped;
  bool ignore_unknown_keys = false;
  uint64_t max_bytes = std::numeric_limits<uint64_t>::max();
  std::filesystem::path scratch;  // An empty folder, which the caller removes when done with the files.
  // If set, it is called before anything outside `scratch` is read. What it throws passes through.
  std::function<void(const std::filesystem::path&)> check_readable;
};

struct ImportedFile {
  std::string name;            // No folders.
  std::filesystem::path path;  // In the source or in `scratch`. Adapters of one source may share a file.
};

struct ImportedAdapter {
  std::string key;  // Empty unless the source holds several, as NeMo's older export may.
  // Sorted by name. The adapter's content: what the store keeps, digest_of covers and read_adapter is given.
  std::vector<ImportedFile> files;
};

// One or more. An archive is told by its content. Throws NotFoundError if `source` does not exist,
// InputError for what it holds, and std::filesystem::filesystem_error if `scratch` cannot be written.
std::vector<ImportedAdapter> import_adapters(const std::filesystem::path& source,
                                             const ImportOptions& options);

// The adapters' folders, and the files named like archives, at or below `folder`. Sorted. What lies inside an
// adapter's folder is passed over. Throws InputError.
std::vector<std::filesystem::path> find_adapters_below(const std::filesystem::path& folder);

class MappedAdapter {
 public:
  explicit MappedAdapter(const ImportedAdapter& adapter);  // Throws InputError.

  std::span<const AdapterFile> files() const { return files_; }

 private:
  std::vector<MappedFile> mappings_;
  std::vector<AdapterFile> files_;
};

}  // namespace lorafleet::model
