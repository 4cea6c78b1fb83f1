// An open file or folder, for what the standard library lacks: syncing and locking.
#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <filesystem>

namespace lorafleet::scheduler {

// Failures throw std::filesystem::filesystem_error.
class Descriptor {
 public:
  explicit Descriptor(std::filesystem::path path)
      : path_(std::move(path)), fd_(open(path_.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (fd_ < 0) fail("cannot open");
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { close(fd_); }

  void sync() const {
    if (fsync(fd_) != 0) fail("cannot sync");
  }

  // False if another process holds the lock. It lasts as long as this object.
  bool try_lock() const {
    if (flock(fd_, LOCK_EX | LOCK_NB) == 0) return true;
    if (errno != EWOULDBLOCK) fail("cannot lock");
    return false;
  }

 private:
  [[noreturn]] void fail(const char* what) const {
    throw std::filesystem::filesystem_error(what, path_, std::error_code(errno, std::generic_category()));
  }

  std::filesystem::path path_;
  int fd_;
};

}  // namespace lorafleet::scheduler
