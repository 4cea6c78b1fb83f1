// Writes with libarchive.
#include "scheduler/store/backup/writer.h"

#include <archive.h>
#include <archive_entry.h>
#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <ctime>
#include <utility>

#include "scheduler/store/backup/manifest.h"
#include "scheduler/store/versions.h"

namespace lorafleet::scheduler {
namespace {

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

}  // namespace

BackupWriter::BackupWriter(const std::filesystem::path& data_dir, const ContentFolder& content,
                           const std::vector<messages::CatalogEntry>& entries,
                           const std::vector<messages::CatalogEntry>& deleted)
    : content_(content),
      scratch_(content.scratch()),
      records_(snapshot_records(data_dir, scratch_.path())),
      tar_(archive_write_new(), abandon) {
  for (const messages::CatalogEntry& entry : entries) {
    for (const messages::AdapterVersion& version : entry.versions) {
      std::string& users = users_[version.digest];
      users += fmt::format("{}{}@{}", users.empty() ? "" : ", ", full_name(entry), version.number);
    }
  }
  for (const std::string& digest : records_.pinned_digests)
    users_.try_emplace(digest, "a deleted adapter that a job uses");
  next_digest_ = users_.begin();
  // GNU's format takes a name's bytes as they are, whatever the locale.
  require(archive_write_set_format_gnutar(tar_.get()) == ARCHIVE_OK);
  require(archive_write_open(tar_.get(), &output_, nullptr, append_output, nullptr) == ARCHIVE_OK);
  begin_text(kManifestFile, write_manifest(entries, deleted));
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
  } else if (!records_.files.empty()) {
    begin_file(records_.files.back(), record_.emplace(scratch_.path() / records_.files.back()).bytes());
    records_.files.pop_back();
  } else if (next_digest_ != users_.end()) {
    const auto& [digest, users] = *next_digest_++;
    begin_content(digest, users);
  } else if (!records_.left_out.empty()) {
    const auto left_out = records_.left_out.extract(records_.left_out.begin());
    spdlog::error("the backup leaves out {}", left_out.mapped());
    begin_text(std::string(kLeftOutPrefix) + left_out.key(), left_out.mapped());
  } else if (!std::exchange(ended_, true)) {
    begin_text(kEndFile, "");
  } else {
    require(archive_write_close(tar_.get()) == ARCHIVE_OK);
    tar_.reset();
  }
}

void BackupWriter::begin_content(const std::string& digest, const std::string& users) {
  try {
    files_left_ = adapter_.emplace(content_.open_verified(digest)).files();
    folder_ = fmt::format("{}{}/", kContentPrefix, digest);
  } catch (const std::runtime_error& error) {
    records_.left_out[digest] = fmt::format("{} ({}{}): {}; upload it again, or delete it", users,
                                            kContentPrefix, digest, error.what());
  }
}

void BackupWriter::begin_text(const std::string& path, std::string text) {
  text_ = std::move(text);
  begin_file(path, std::as_bytes(std::span(text_)));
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
  if (!succeeded)
    throw std::system_error(archive_errno(tar_.get()), std::generic_category(), "cannot write the tar");
}

}  // namespace lorafleet::scheduler
