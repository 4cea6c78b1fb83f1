// A file mapped for reading.
#pragma once

#include <cstddef>
#include <filesystem>
#include <span>

namespace lorafleet::model {

class MappedFile {
 public:
  // Throws NotFoundError, or InputError if it is unreadable or not a regular file.
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(MappedFile&& other) noexcept;
  MappedFile& operator=(MappedFile&& other) noexcept;
  ~MappedFile();

  std::span<const std::byte> bytes() const { return bytes_; }
  // Drops the pages read so far from this process. They come back when read again.
  void release_pages() const;

 private:
  std::span<const std::byte> bytes_;
};

}  // namespace lorafleet::model
