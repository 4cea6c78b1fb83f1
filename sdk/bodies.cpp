// Reads text and files piece by piece, and packs files with libarchive.
#include "sdk/bodies.h"

#include <archive.h>
#include <archive_entry.h>
#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <random>

#include "sdk/error.h"

namespace lorafleet::sdk {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void fail_to_read(const fs::path& path, std::string_view reason) {
  throw Error(Error::Kind::kLocal, fmt::format("cannot read {}: {}", path.string(), reason));
}

void require_ok(archive* writer, la_ssize_t result) {
  if (result >= ARCHIVE_WARN) return;
  const char* reason = archive_error_string(writer);
  throw Error(Error::Kind::kLocal,
              fmt::format("cannot pack the files: {}", reason != nullptr ? reason : "libarchive failed"));
}

// Closing a sound writer would first pad its last file to the stated size, and freeing a failed one that was
// not closed would leak its buffer.
int abandon(archive* writer) {
  archive_write_fail(writer);
  archive_write_close(writer);
  return archive_write_free(writer);
}

std::unique_ptr<archive, int (*)(archive*)> open_writer(void* output, archive_write_callback* write) {
  std::unique_ptr<archive, int (*)(archive*)> writer(archive_write_new(), abandon);
  invariant(writer != nullptr, "libarchive makes a writer");
  archive_write_set_format_gnutar(writer.get());
  archive_write_set_bytes_per_block(writer.get(), 0);
  require_ok(writer.get(), archive_write_open(writer.get(), output, nullptr, write, nullptr));
  return writer;
}

la_ssize_t count_bytes(archive* /*writer*/, void* total, const void* /*data*/, size_t size) {
  *static_cast<uint64_t*>(total) += size;
  return static_cast<la_ssize_t>(size);
}

la_ssize_t keep_bytes(archive* /*writer*/, void* text, const void* data, size_t size) {
  static_cast<std::string*>(text)->append(static_cast<const char*>(data), size);
  return static_cast<la_ssize_t>(size);
}

}  // namespace

size_t JsonBody::read(std::span<char> buffer) {
  const size_t count = text_.copy(buffer.data(), buffer.size(), offset_);
  offset_ += count;
  return count;
}

FileBody::FileBody(fs::path path) : path_(std::move(path)) {
  std::error_code error;
  if (fs::is_other(path_, error)) fail_to_read(path_, "it is not a regular file");
  size_ = fs::file_size(path_, error);
  if (error) fail_to_read(path_, error.message());
  file_.open(path_, std::ios::binary);
  if (!file_) fail_to_read(path_, std::generic_category().message(errno));
}

size_t FileBody::read(std::span<char> buffer) {
  const size_t count = std::min<uint64_t>(buffer.size(), size_ - offset_);
  if (!file_.read(buffer.data(), static_cast<std::streamsize>(count))) {
    fail_to_read(path_, file_.eof() ? "it shrank while it was sent" : std::generic_category().message(errno));
  }
  offset_ += count;
  return count;
}

void FileBody::rewind() {
  file_.seekg(0);
  offset_ = 0;
}

FormBody::FormBody(std::string_view purpose, const fs::path& path) : file_(path) {
  std::random_device random;
  const std::string boundary =
      fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
  std::string name = path.filename().string();
  std::ranges::replace_if(
      name, [](unsigned char byte) { return byte < ' ' || byte == '"' || byte == '\\'; }, '_');
  content_type_ = "multipart/form-data; boundary=" + boundary;
  head_ = fmt::format(
      "--{0}\r\nContent-Disposition: form-data; name=\"purpose\"\r\n\r\n{1}\r\n"
      "--{0}\r\nContent-Disposition: form-data; name=\"file\"; filename=\"{2}\"\r\n"
      "Content-Type: application/octet-stream\r\n\r\n",
      boundary, purpose, name);
  tail_ = fmt::format("\r\n--{}--\r\n", boundary);
}

size_t FormBody::read(std::span<char> buffer) {
  const uint64_t tail_start = head_.size() + file_.size();
  size_t count = 0;
  if (offset_ < head_.size()) {
    count = head_.copy(buffer.data(), buffer.size(), offset_);
  } else if (offset_ < tail_start) {
    count = file_.read(buffer);
  } else {
    count = tail_.copy(buffer.data(), buffer.size(), offset_ - tail_start);
  }
  offset_ += count;
  return count;
}

void FormBody::rewind() {
  file_.rewind();
  offset_ = 0;
}

TarBody::TarBody(const std::vector<UploadFile>& files) : writer_(open_writer(&unread_, keep_bytes)) {
  for (const auto& [name, path] : files) {
    names_.push_back(name);
    files_.emplace_back(path);
  }
  // The writer pads a file that it is not given, so a pass over the headers finds the size.
  const Writer counter = open_writer(&size_, count_bytes);
  for (size_t index = 0; index < files_.size(); ++index) write_header(counter.get(), index);
  require_ok(counter.get(), archive_write_close(counter.get()));
}

size_t TarBody::read(std::span<char> buffer) {
  while (unread_.size() < buffer.size() && !closed_) write_more(buffer);
  const size_t count = unread_.copy(buffer.data(), buffer.size());
  unread_.erase(0, count);
  return count;
}

void TarBody::rewind() {
  writer_ = open_writer(&unread_, keep_bytes);
  unread_.clear();
  headers_written_ = 0;
  closed_ = false;
  for (FileBody& file : files_) file.rewind();
}

void TarBody::write_header(archive* writer, size_t index) const {
  const std::unique_ptr<archive_entry, void (*)(archive_entry*)> entry(archive_entry_new(),
                                                                       archive_entry_free);
  archive_entry_set_pathname(entry.get(), names_[index].c_str());
  archive_entry_set_mode(entry.get(), AE_IFREG | 0644);
  archive_entry_set_size(entry.get(), static_cast<la_int64_t>(files_[index].size()));
  require_ok(writer, archive_write_header(writer, entry.get()));
}

void TarBody::write_more(std::span<char> scratch) {
  const size_t count = headers_written_ == 0 ? 0 : files_[headers_written_ - 1].read(scratch);
  if (count > 0) {
    require_ok(writer_.get(), archive_write_data(writer_.get(), scratch.data(), count));
  } else if (headers_written_ < files_.size()) {
    write_header(writer_.get(), headers_written_++);
  } else {
    closed_ = true;
    require_ok(writer_.get(), archive_write_close(writer_.get()));
  }
}

}  // namespace lorafleet::sdk
