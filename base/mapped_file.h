// A file mapped for reading.
#pragma once

#include <cstddef>
#include <filesystem>
#include <span>

namespace lorafleet {

// These two take a part of a mapped file.
// Drops its pages from this process. They come back when read again.
void release_pages(std::span<const std::byte> mapped);
// Has the system start reading it from the disk.
void read_ahead(std::span<const std::byte> mapped);

class MappedFile {
 public:
  // Throws NotFoundError, or InputError if it is unreadable or not a regular file.
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(MappedFile&& other) noexcept;
  MappedFile& operator=(MappedFile&& other) noexcept;
  ~MappedFile();

  std::span<const std::byte> bytes() const { return bytes_; }
  void release_pages() const { lorafleet::release_pages(bytes_); }

 private:
  std::span<const std::byte> bytes_;
};

}  // namespace lorafleet
