// Content appears and disappears by renames, so a crash never leaves half an adapter under a digest.
#include "scheduler/store/content.h"

#include <algorithm>

#include "config/error.h"
#include "model/formats/mapped_file.h"
#include "scheduler/store/disk.h"

namespace lorafleet::scheduler {
namespace {

namespace fs = std::filesystem;

// Small enough that encoding one delays a step by well under a millisecond.
constexpr size_t kChunkBytes = size_t{512} << 10;
constexpr const char* kStaging = "staging";

bool is_digest(const std::string& text) {
  return text.size() == 64 && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

// Every file of a folder, by name.
class MappedFolder {
 public:
  explicit MappedFolder(const fs::path& folder) {
    std::vector<fs::path> paths(fs::directory_iterator(folder), {});
    std::ranges::sort(paths);
    for (const fs::path& path : paths)
      files_.push_back({path.filename(), mappings_.emplace_back(path).bytes()});
  }

  std::span<const model::AdapterFile> files() const { return files_; }

 private:
  std::vector<model::MappedFile> mappings_;
  std::vector<model::AdapterFile> files_;
};

// Empty at first, and gone afterwards.
class StagingFolder {
 public:
  explicit StagingFolder(fs::path path) : path_(std::move(path)) {
    fs::remove_all(path_);
    fs::create_directories(path_);
  }
  StagingFolder(const StagingFolder&) = delete;
  StagingFolder& operator=(const StagingFolder&) = delete;
  ~StagingFolder() {
    std::error_code left_for_next_time;
    fs::remove_all(path_, left_for_next_time);
  }

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

}  // namespace

std::string ContentFolder::add(const fs::path& source, std::span<const std::string> names,
                               const Inspector& inspect) const {
  const StagingFolder staging(root_ / kStaging);
  for (const std::string& name : names) fs::copy_file(source / name, staging.path() / name);
  const MappedFolder staged(staging.path());
  inspect(staged.files());
  std::string digest = model::digest_of(staged.files());

  const fs::path target = root_ / digest;
  if (fs::exists(target)) {
    if (model::digest_of(MappedFolder(target).files()) == digest) return digest;
    fs::remove_all(target);  // Damaged on disk; loading the adapter again repairs it.
  }
  for (const std::string& name : names) sync_to_disk(staging.path() / name);
  sync_to_disk(staging.path());
  fs::rename(staging.path(), target);
  sync_to_disk(root_);
  return digest;
}

void ContentFolder::inspect(const std::string& digest, const Inspector& inspect) const {
  inspect(MappedFolder(root_ / digest).files());
}

void ContentFolder::remove(const std::string& digest) const {
  const StagingFolder staging(root_ / kStaging);
  fs::rename(root_ / digest, staging.path() / digest);
}

std::vector<std::string> ContentFolder::digests() const {
  std::vector<std::string> found;
  for (const fs::directory_entry& entry : fs::directory_iterator(root_)) {
    if (is_digest(entry.path().filename())) found.push_back(entry.path().filename());
  }
  return found;
}

messages::Chunk ContentFolder::read_chunk(const messages::FetchChunk& fetch) const {
  messages::Chunk chunk{.digest = fetch.digest, .offset = fetch.offset};
  try {
    if (!is_digest(fetch.digest)) throw InputError("that is not a digest");
    const MappedFolder folder(root_ / fetch.digest);
    uint64_t skip = fetch.offset;
    for (const model::AdapterFile& file : folder.files()) {
      chunk.files.push_back({file.name, file.bytes.size()});
      const size_t skipped = std::min<uint64_t>(skip, file.bytes.size());
      skip -= skipped;
      const size_t count = std::min(file.bytes.size() - skipped, kChunkBytes - chunk.bytes.size());
      chunk.bytes.append(reinterpret_cast<const char*>(file.bytes.data()) + skipped, count);
    }
  } catch (const std::exception& error) {
    chunk.error = error.what();
  }
  return chunk;
}

}  // namespace lorafleet::scheduler
