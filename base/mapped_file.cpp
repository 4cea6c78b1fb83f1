// Maps a file with mmap.
#include "base/mapped_file.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "base/descriptor.h"
#include "base/error.h"

namespace lorafleet {
namespace {

[[noreturn]] void fail_to_read(const std::filesystem::path& path, int error) {
  if (error == ENOENT || error == ENOTDIR)
    throw NotFoundError(fmt::format("{} does not exist", path.string()));
  throw InputError(fmt::format("cannot read {}: {}", path.string(), std::generic_category().message(error)));
}

void* address_of(std::span<const std::byte> bytes) { return const_cast<std::byte*>(bytes.data()); }

void advise(std::span<const std::byte> bytes, int advice) {
  const size_t before = reinterpret_cast<uintptr_t>(bytes.data()) % ::getpagesize();
  if (!bytes.empty())
    ::madvise(static_cast<std::byte*>(address_of(bytes)) - before, before + bytes.size(), advice);
}

}  // namespace

void release_pages(std::span<const std::byte> mapped) { advise(mapped, MADV_DONTNEED); }

void read_ahead(std::span<const std::byte> mapped) {
  // One call reads no more than the disk's read-ahead window, and this is Linux's default for it.
  constexpr size_t kWindow = size_t{128} << 10;
  for (size_t done = 0; done < mapped.size(); done += kWindow)
    advise(mapped.subspan(done, std::min(kWindow, mapped.size() - done)), MADV_WILLNEED);
}

MappedFile::MappedFile(const std::filesystem::path& path) {
  // Opening a pipe would otherwise wait for a writer.
  const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (file.number() < 0 || ::fstat(file.number(), &status) != 0) fail_to_read(path, errno);
  if (!S_ISREG(status.st_mode)) throw InputError(fmt::format("{} is not a regular file", path.string()));
  const auto size = static_cast<size_t>(status.st_size);
  if (size == 0) return;
  const void* address = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (address == MAP_FAILED) fail_to_read(path, errno);
  bytes_ = {static_cast<const std::byte*>(address), size};
}

MappedFile::MappedFile(MappedFile&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}

MappedFile& MappedFile::operator=(MappedFile&& other) noexcept {
  std::swap(bytes_, other.bytes_);
  return *this;
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) ::munmap(address_of(bytes_), bytes_.size());
}

}  // namespace lorafleet
