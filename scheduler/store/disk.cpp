// Syncing and locking.
#include "scheduler/store/disk.h"

#include <fcntl.h>
#include <sys/file.h>

namespace lorafleet::scheduler {
namespace {

[[noreturn]] void fail(const char* what, const std::filesystem::path& path) {
  throw std::filesystem::filesystem_error(what, path, std::error_code(errno, std::generic_category()));
}

model::Descriptor open_path(const std::filesystem::path& path) {
  model::Descriptor opened(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (opened.number() < 0) fail("cannot open", path);
  return opened;
}

}  // namespace

void sync_to_disk(const std::filesystem::path& path) {
  const model::Descriptor opened = open_path(path);
  if (fsync(opened.number()) != 0) fail("cannot sync", path);
}

std::optional<model::Descriptor> try_lock(const std::filesystem::path& path) {
  model::Descriptor opened = open_path(path);
  if (flock(opened.number(), LOCK_EX | LOCK_NB) == 0) return opened;
  if (errno != EWOULDBLOCK) fail("cannot lock", path);
  return std::nullopt;
}

}  // namespace lorafleet::scheduler
