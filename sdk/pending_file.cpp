// Writes, syncs and renames.
#include "sdk/pending_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <random>

#include "sdk/error.h"

namespace lorafleet::sdk {

namespace fs = std::filesystem;

PendingFile::PendingFile(const fs::path& path) : given_(path) {
  std::error_code error;
  // The rename would replace a device or a pipe, and not write to it.
  if (fs::exists(path, error) && !fs::is_regular_file(path, error)) fail("it is not a regular file");
  target_ = fs::weakly_canonical(fs::absolute(path, error), error);
  if (error) fail(error.message());
  partial_ = fmt::format("{}.partial-{:08x}", target_.string(), std::random_device()());
  descriptor_ = open(target_.parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  is_named_ = descriptor_ < 0;
  if (is_named_) descriptor_ = open(partial_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
  require(descriptor_ >= 0);
}

PendingFile::~PendingFile() {
  close(descriptor_);
  if (is_named_) unlink(partial_.c_str());
}

void PendingFile::append(std::string_view bytes) {
  size_ += bytes.size();
  while (!bytes.empty()) {
    const ssize_t written = write(descriptor_, bytes.data(), bytes.size());
    require(written >= 0 || errno == EINTR);
    if (written > 0) bytes.remove_prefix(written);
  }
}

void PendingFile::commit() {
  struct stat old{};
  if (stat(target_.c_str(), &old) == 0) fchmod(descriptor_, old.st_mode & ACCESSPERMS);
  require(fsync(descriptor_) == 0);
  // A link cannot replace a file, as a rename does.
  const std::string unnamed = fmt::format("/proc/self/fd/{}", descriptor_);
  require(is_named_ || linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, partial_.c_str(), AT_SYMLINK_FOLLOW) == 0);
  is_named_ = true;
  require(std::rename(partial_.c_str(), target_.c_str()) == 0);
  is_named_ = false;
  // Not every file system can sync a folder.
  if (const int folder = open(target_.parent_path().c_str(), O_RDONLY | O_CLOEXEC); folder >= 0) {
    fsync(folder);
    close(folder);
  }
}

void PendingFile::require(bool succeeded) const {
  if (!succeeded) fail(std::generic_category().message(errno));
}

void PendingFile::fail(std::string_view reason) const {
  throw Error(Error::Kind::kLocal, fmt::format("cannot write {}: {}", given_.string(), reason));
}

}  // namespace lorafleet::sdk
