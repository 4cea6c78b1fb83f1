// A destination that exists may be a mount point, which no rename can replace. Its files are staged inside
// it.
#include "adapter/merge/output.h"

#include <fcntl.h>
#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <vector>

#include "base/error.h"

namespace lorafleet::model {
namespace {

namespace fs = std::filesystem;

template <class Action>
void writing_to(const fs::path& destination, const Action& action) {
  try {
    action();
  } catch (const fs::filesystem_error& error) {
    throw InputError(fmt::format("cannot write {}: {}", destination.string(), error.code().message()));
  }
}

}  // namespace

OutputFile::OutputFile(const fs::path& path, std::string shown)
    : shown_(std::move(shown)),
      descriptor_(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) {
  if (descriptor_.number() < 0) fail();
}

void OutputFile::append(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_.number(), bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) fail();
    if (written > 0) bytes = bytes.subspan(written);
  }
}

void OutputFile::sync() {
  if (::fsync(descriptor_.number()) != 0) fail();
}

void OutputFile::fail() const {
  const std::error_code code(errno, std::generic_category());
  throw InputError(fmt::format("cannot write {}: {}", shown_, code.message()));
}

OutputFolder::OutputFolder(const fs::path& destination, uint64_t bytes) {
  writing_to(destination, [&] {
    destination_ = fs::weakly_canonical(fs::absolute(destination));
    if (!destination_.has_filename()) destination_ = destination_.parent_path();
    const bool exists = fs::exists(destination_);
    if (exists && !(fs::is_directory(destination_) && fs::is_empty(destination_))) {
      throw InputError(fmt::format("{} exists, and is not an empty folder", destination.string()));
    }
    const fs::path parent = exists ? destination_ : destination_.parent_path();
    fs::create_directories(parent);
    // Some network file systems state no sizes at all.
    if (const fs::space_info space = fs::space(parent); space.capacity > 0 && space.available < bytes) {
      throw InputError(fmt::format("not enough disk space for {}: it needs {:.1f} MB, and {:.1f} MB are free",
                                   destination.string(), bytes / 1e6, space.available / 1e6));
    }
    const fs::path staging =
        parent / fmt::format("{}.partial-{}", destination_.filename().string(), ::getpid());
    if (!fs::create_directory(staging))
      throw InputError(fmt::format("{} is left from an earlier merge; remove it", staging.string()));
    staging_ = staging;
  });
}

OutputFolder::~OutputFolder() {
  std::error_code ignored;
  if (!staging_.empty()) fs::remove_all(staging_, ignored);
}

OutputFile OutputFolder::create(const std::string& name) const {
  writing_to(destination_, [&] { fs::create_directories((staging_ / name).parent_path()); });
  return {staging_ / name, (destination_ / name).string()};
}

void OutputFolder::write(const std::string& name, std::string_view content) const {
  OutputFile file = create(name);
  file.append(content);
  file.sync();
}

void OutputFolder::commit() {
  writing_to(destination_, [&] {
    if (staging_.parent_path() != destination_) {
      fs::rename(staging_, destination_);
      staging_.clear();
      return;
    }
    std::vector<fs::path> files(fs::directory_iterator(staging_), {});
    // Nothing loads a folder without its config, so that goes last.
    std::ranges::partition(files, [](const fs::path& file) { return file.filename() != "config.json"; });
    for (const fs::path& file : files) fs::rename(file, destination_ / file.filename());
  });
}

}  // namespace lorafleet::model
