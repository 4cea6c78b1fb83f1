// A folder that is filled under a temporary name, and takes its own only once it is whole and on disk.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "base/descriptor.h"

namespace lorafleet::model {

// Whatever fails here throws InputError, with the system's reason.
class OutputFile {
 public:
  // `shown` names it in messages.
  OutputFile(const std::filesystem::path& path, std::string shown);

  void append(std::span<const std::byte> bytes);
  void append(std::string_view text) { append(std::as_bytes(std::span(text))); }
  void sync();

 private:
  [[noreturn]] void fail() const;

  std::string shown_;
  Descriptor descriptor_;
};

class OutputFolder {
 public:
  // The destination must be missing or empty, and its file system have room for `bytes`.
  OutputFolder(const std::filesystem::path& destination, uint64_t bytes);
  OutputFolder(const OutputFolder&) = delete;
  OutputFolder& operator=(const OutputFolder&) = delete;
  ~OutputFolder();  // Removes what was not committed.

  OutputFile create(const std::string& name) const;
  void write(const std::string& name, std::string_view content) const;
  void commit();

 private:
  std::filesystem::path destination_;
  std::filesystem::path staging_;
};

}  // namespace lorafleet::model
