// A file that gets its name only once it is whole and on the disk.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

namespace lorafleet::sdk {

// Until then it has no name, so that a killed process leaves nothing; on a file system that cannot do that,
// it is NAME.partial-XXXXXXXX. It keeps the permissions of a file that it replaces. Calls throw Error.
class PendingFile {
 public:
  explicit PendingFile(const std::filesystem::path& path);
  ~PendingFile();  // Deletes it, unless it was committed.
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;

  void append(std::string_view bytes);
  void commit();
  uint64_t size() const { return size_; }

 private:
  void require(bool succeeded) const;
  [[noreturn]] void fail(std::string_view reason) const;

  std::filesystem::path given_;
  std::filesystem::path target_;  // With links followed.
  std::string partial_;
  bool is_named_ = false;  // Whether `partial_` exists.
  int descriptor_ = -1;
  uint64_t size_ = 0;
};

}  // namespace lorafleet::sdk
