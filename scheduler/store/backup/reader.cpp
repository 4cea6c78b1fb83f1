// Reads with libarchive, and takes only the paths that a backup has.
#include "scheduler/store/backup/reader.h"

#include <archive.h>
#include <archive_entry.h>
#include <fmt/format.h>

#include <functional>
#include <memory>
#include <optional>

#include "adapter/import/import.h"
#include "base/json.h"
#include "base/sha.h"
#include "scheduler/jobs/database.h"
#include "scheduler/storage/disk.h"
#include "scheduler/store/content.h"
#include "scheduler/usage/service.h"

namespace lorafleet::scheduler {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kMaxTextBytes = uint64_t{256} << 20;  // A manifest of about a million versions.

[[noreturn]] void refuse_tar(archive* tar) {
  const char* text = archive_error_string(tar);
  throw InputError(
      fmt::format("the file is not a whole backup: {}", text != nullptr ? text : "it is damaged or cut"));
}

void read_entry(archive* tar, const std::function<void(std::string_view)>& use) {
  std::string buffer(size_t{64} << 10, '\0');
  la_ssize_t count = 0;
  do {
    count = archive_read_data(tar, buffer.data(), buffer.size());
    if (count < 0) refuse_tar(tar);
    use(std::string_view(buffer).substr(0, count));
  } while (count > 0);
}

std::string read_text(archive* tar) {
  std::string text;
  read_entry(tar, [&](std::string_view bytes) { text += bytes; });
  return text;
}

bool is_record(const fs::path& path) {
  return path == kJobsFile || path == kUsageFile ||
         (path.parent_path() == kInputsFolder && is_plain_file_name(path.filename().string()));
}

// Empty unless the path is content/DIGEST/FILE.
std::string digest_in_path(std::string_view path) {
  const std::string_view inner = path.starts_with(kContentPrefix) ? path.substr(kContentPrefix.size()) : "";
  const size_t slash = inner.find('/');
  const std::string digest(inner.substr(0, slash));
  return slash != inner.npos && is_digest(digest) && is_plain_file_name(inner.substr(slash + 1)) ? digest
                                                                                                 : "";
}

}  // namespace

UnpackedBackup unpack_backup(const fs::path& file, const fs::path& folder, uint64_t max_adapter_bytes) {
  const std::unique_ptr<archive, int (*)(archive*)> tar(archive_read_new(), archive_read_free);
  archive_read_support_format_tar(tar.get());
  if (archive_read_open_filename(tar.get(), file.c_str(), messages::kChunkBytes) != ARCHIVE_OK)
    refuse_tar(tar.get());

  UnpackedBackup backup;
  bool has_end = false;
  fs::create_directory(folder / kInputsFolder);
  std::optional<std::string> manifest;
  std::map<std::string, uint64_t> bytes_by_digest;
  archive_entry* entry = nullptr;
  for (int status = 0; (status = archive_read_next_header(tar.get(), &entry)) != ARCHIVE_EOF;) {
    if (status < ARCHIVE_WARN || status == ARCHIVE_RETRY || archive_entry_pathname(entry) == nullptr)
      refuse_tar(tar.get());
    if (archive_entry_filetype(entry) == AE_IFDIR) continue;
    std::string_view path = archive_entry_pathname(entry);
    if (path.starts_with("./")) path.remove_prefix(2);
    const auto size = static_cast<uint64_t>(archive_entry_size(entry));
    // A sparse file would unpack to more than was sent.
    const bool plain = archive_entry_filetype(entry) == AE_IFREG && archive_entry_sparse_count(entry) == 0;
    const bool is_text = plain && size <= kMaxTextBytes;
    const auto write_to = [&](const fs::path& target) {
      read_entry(tar.get(), [&](std::string_view bytes) { append_to(target, bytes); });
    };
    if (is_text && path == kManifestFile && !manifest) {
      manifest = read_text(tar.get());
    } else if (is_text && path.starts_with(kLeftOutPrefix)) {
      backup.left_out.emplace(path.substr(kLeftOutPrefix.size()), read_text(tar.get()));
    } else if (path == kEndFile) {
      has_end = true;
    } else if (plain && is_record(path)) {
      write_to(folder / path);
    } else if (const std::string digest = digest_in_path(path); plain && !digest.empty()) {
      uint64_t& total = bytes_by_digest[digest];
      if (size > max_adapter_bytes - total) {
        throw model::AdapterTooLargeError(fmt::format("{}{} holds over {} bytes (--max-adapter-bytes)",
                                                      kContentPrefix, digest, max_adapter_bytes));
      }
      total += size;
      backup.digests.insert(digest);
      fs::create_directories(folder / digest);
      write_to(folder / path.substr(kContentPrefix.size()));
    } else {
      throw InputError(fmt::format("the file is not a backup: it holds {}", in_quotes(path)));
    }
  }
  if (!manifest) throw InputError(fmt::format("the file is not a backup: it has no {}", kManifestFile));
  backup.manifest = read_manifest(*manifest);
  if (backup.manifest.format > 1 && !has_end) throw InputError("the file is not a whole backup: it is cut");
  return backup;
}

}  // namespace lorafleet::scheduler
