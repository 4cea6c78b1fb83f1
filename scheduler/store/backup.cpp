// Writes and unpacks a backup with libarchive.
#include "scheduler/store/backup.h"

#include <archive.h>
#include <archive_entry.h>
#include <fmt/format.h>

#include <ctime>
#include <map>

#include "base/json.h"
#include "base/sha.h"
#include "scheduler/storage/disk.h"
#include "scheduler/store/manifest.h"

namespace lorafleet::scheduler {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kContentPrefix = "content/";
constexpr uint64_t kMaxManifestBytes = uint64_t{256} << 20;  // About a million versions.

la_ssize_t append_output(archive* /*tar*/, void* output, const void* bytes, size_t count) {
  static_cast<std::string*>(output)->append(static_cast<const char*>(bytes), count);
  return static_cast<la_ssize_t>(count);
}

// A sound writer that is freed early pads its current file, which would put an adapter's size in the output.
int abandon(archive* tar) {
  archive_write_fail(tar);
  archive_write_close(tar);  // Frees its buffer.
  return archive_write_free(tar);
}

std::string error_of(archive* tar) {
  const char* text = archive_error_string(tar);
  return text != nullptr ? text : "it is damaged or cut";
}

[[noreturn]] void refuse_tar(archive* tar) {
  throw InputError("the file is not a whole backup: " + error_of(tar));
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

}  // namespace

BackupWriter::BackupWriter(const ContentFolder& content, const std::vector<messages::CatalogEntry>& entries)
    : content_(content), manifest_(write_manifest(entries)), tar_(archive_write_new(), abandon) {
  for (const messages::CatalogEntry& entry : entries) {
    for (const messages::AdapterVersion& version : entry.versions) digests_.insert(version.digest);
  }
  next_digest_ = digests_.begin();
  // GNU's format takes a name's bytes as they are, whatever the locale.
  require(archive_write_set_format_gnutar(tar_.get()) == ARCHIVE_OK);
  require(archive_write_open(tar_.get(), &output_, nullptr, append_output, nullptr) == ARCHIVE_OK);
  begin_file(kManifestFile, std::as_bytes(std::span(manifest_)));
}

std::string BackupWriter::next_chunk() {
  while (tar_ && output_.size() < messages::kChunkBytes) advance();
  std::string chunk = output_.substr(0, messages::kChunkBytes);
  output_.erase(0, chunk.size());
  return chunk;
}

void BackupWriter::advance() {
  if (!bytes_left_.empty()) {
    const size_t count = std::min(bytes_left_.size(), messages::kChunkBytes);
    require(archive_write_data(tar_.get(), bytes_left_.data(), count) == static_cast<la_ssize_t>(count));
    bytes_left_ = bytes_left_.subspan(count);
  } else if (!files_left_.empty()) {
    begin_file(folder_ + files_left_.front().name, files_left_.front().bytes);
    files_left_ = files_left_.subspan(1);
  } else if (next_digest_ != digests_.end()) {
    const std::string& digest = *next_digest_++;
    files_left_ = adapter_.emplace(content_.open(digest)).files();
    folder_ = fmt::format("{}{}/", kContentPrefix, digest);
    if (model::digest_of(files_left_) != digest)
      throw std::runtime_error(
          fmt::format("{} is damaged: upload that adapter again, or delete it", folder_));
  } else {
    require(archive_write_close(tar_.get()) == ARCHIVE_OK);
    tar_.reset();
  }
}

void BackupWriter::begin_file(const std::string& path, std::span<const std::byte> bytes) {
  const std::unique_ptr<archive_entry, void (*)(archive_entry*)> entry(archive_entry_new(),
                                                                       archive_entry_free);
  archive_entry_set_pathname(entry.get(), path.c_str());
  archive_entry_set_mode(entry.get(), AE_IFREG | 0644);
  archive_entry_set_size(entry.get(), std::ssize(bytes));
  archive_entry_set_mtime(entry.get(), std::time(nullptr), 0);
  require(archive_write_header(tar_.get(), entry.get()) == ARCHIVE_OK);
  bytes_left_ = bytes;
}

void BackupWriter::require(bool succeeded) const {
  if (!succeeded) throw std::runtime_error(error_of(tar_.get()));
}

std::vector<messages::CatalogEntry> unpack_backup(const fs::path& file, const fs::path& folder,
                                                  uint64_t max_adapter_bytes) {
  const std::unique_ptr<archive, int (*)(archive*)> tar(archive_read_new(), archive_read_free);
  archive_read_support_format_tar(tar.get());
  if (archive_read_open_filename(tar.get(), file.c_str(), messages::kChunkBytes) != ARCHIVE_OK)
    refuse_tar(tar.get());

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
    if (plain && path == kManifestFile && !manifest && size <= kMaxManifestBytes) {
      manifest.emplace();
      read_entry(tar.get(), [&](std::string_view bytes) { *manifest += bytes; });
      continue;
    }
    const std::string_view inner = path.starts_with(kContentPrefix) ? path.substr(kContentPrefix.size()) : "";
    const size_t slash = inner.find('/');
    const std::string digest(inner.substr(0, slash));
    if (!plain || slash == inner.npos || !is_digest(digest) || !is_plain_file_name(inner.substr(slash + 1)))
      throw InputError(fmt::format("the file is not a backup: it holds {}", in_quotes(path)));
    uint64_t& total = bytes_by_digest[digest];
    if (size > max_adapter_bytes - total) {
      throw model::AdapterTooLargeError(fmt::format("{}{} holds over {} bytes (--max-adapter-bytes)",
                                                    kContentPrefix, digest, max_adapter_bytes));
    }
    total += size;
    fs::create_directories(folder / digest);
    const fs::path target = folder / inner;
    read_entry(tar.get(), [&](std::string_view bytes) { append_to(target, bytes); });
  }
  if (!manifest) throw InputError(fmt::format("the file is not a backup: it has no {}", kManifestFile));
  return read_manifest(*manifest);
}

}  // namespace lorafleet::scheduler
