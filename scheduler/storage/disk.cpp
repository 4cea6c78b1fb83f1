// Syncing, locking, appending and scratch folders.
#include "scheduler/storage/disk.h"

#include <fcntl.h>
#include <sys/file.h>

#include <cstdlib>

namespace lorafleet::scheduler {
namespace {

[[noreturn]] void fail(const char* what, const std::filesystem::path& path) {
  throw std::filesystem::filesystem_error(what, path, std::error_code(errno, std::generic_category()));
}

Descriptor open_path(const std::filesystem::path& path) {
  Descriptor opened(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (opened.number() < 0) fail("cannot open", path);
  return opened;
}

}  // namespace

void sync_to_disk(const std::filesystem::path& path) {
  const Descriptor opened = open_path(path);
  if (fsync(opened.number()) != 0) fail("cannot sync", path);
}

void sync_to_disk(const std::vector<std::filesystem::path>& paths) {
  constexpr size_t kMostSyncedSingly = 256;
  if (paths.size() <= kMostSyncedSingly) {
    for (const std::filesystem::path& path : paths) sync_to_disk(path);
  } else if (syncfs(open_path(paths.front()).number()) != 0) {
    fail("cannot sync the file system of", paths.front());
  }
}

std::optional<Descriptor> try_lock(const std::filesystem::path& path) {
  Descriptor opened = open_path(path);
  if (flock(opened.number(), LOCK_EX | LOCK_NB) == 0) return opened;
  if (errno != EWOULDBLOCK) fail("cannot lock", path);
  return std::nullopt;
}

void append_to(const std::filesystem::path& file, std::string_view bytes) {
  const Descriptor opened(open(file.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644));
  if (opened.number() < 0) fail("cannot create", file);
  while (!bytes.empty()) {
    const ssize_t count = write(opened.number(), bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) fail("cannot write", file);
    if (count > 0) bytes.remove_prefix(count);
  }
}

ScratchFolder::ScratchFolder(const std::filesystem::path& parent) {
  std::string pattern = parent / "XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) fail("cannot create a folder in", parent);
  path_ = pattern;
}

ScratchFolder::~ScratchFolder() {
  std::error_code left_for_the_next_start;
  std::filesystem::remove_all(path_, left_for_the_next_start);
}

}  // namespace lorafleet::scheduler
