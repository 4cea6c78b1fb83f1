// A folder an adapter. Nothing is synced, since whatever a crash leaves fails its digest.
#include "worker/adapters/disk_cache.h"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>

#include <algorithm>
#include <fstream>
#include <map>

#include "base/error.h"
#include "base/mapped_file.h"
#include "base/sha.h"
#include "messages/cache_key.h"

namespace lorafleet::worker {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kBlockBytes = 4096;  // What a folder takes, and what a file is rounded up to.

uint64_t in_blocks(uint64_t bytes) { return (bytes + kBlockBytes - 1) / kBlockBytes * kBlockBytes; }

bool is_cache_key(const std::string& text) {
  return is_digest(messages::digest_in(text)) && text.find('/') == std::string::npos;
}

Content map_folder(const fs::path& folder) {
  const auto mapped = std::make_shared<std::vector<MappedFile>>();
  Content content{.storage = mapped};
  for (const fs::directory_entry& file : fs::directory_iterator(folder)) {
    content.files.push_back({file.path().filename(), mapped->emplace_back(file.path()).bytes()});
  }
  return content;
}

void write_folder(const fs::path& folder, const Content& content) {
  fs::create_directories(folder);
  for (const auto& [name, bytes] : content.files) {
    if (fs::path(name).filename() != name) throw InputError("a file's name has a folder in it");
    std::ofstream file(folder / name, std::ios::binary);
    file.write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
    file.close();
    if (!file) throw std::system_error(errno, std::generic_category());
  }
}

}  // namespace

DiskCache::DiskCache(const fs::path& root, uint64_t capacity_bytes)
    : capacity_bytes_(root.empty() ? 0 : capacity_bytes) {
  if (capacity_bytes_ == 0) return;
  try {
    take_folder(root);
    list_folder();
  } catch (const std::system_error& error) {
    spdlog::warn("no adapters are kept on disk: cannot use {}: {} (see --disk-cache-dir)", root.string(),
                 error.code().message());
    capacity_bytes_ = 0;
  }
}

void DiskCache::take_folder(const fs::path& root) {
  for (int number = 0;; ++number) {
    folder_ = root / std::to_string(number);
    if (fs::create_directories(folder_)) fs::permissions(folder_, fs::perms::owner_all);
    lock_.emplace(::open(folder_.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (lock_->number() >= 0 && ::flock(lock_->number(), LOCK_EX | LOCK_NB) == 0) return;
    if (errno != EWOULDBLOCK) throw std::system_error(errno, std::generic_category());
  }
}

void DiskCache::list_folder() {
  std::multimap<fs::file_time_type, std::pair<std::string, uint64_t>> by_time;
  for (const fs::directory_entry& folder : fs::directory_iterator(folder_)) {
    const std::string key = folder.path().filename();
    if (!is_cache_key(key) || !folder.is_directory()) continue;
    uint64_t bytes = kBlockBytes;
    for (const fs::directory_entry& file : fs::directory_iterator(folder)) {
      if (file.is_regular_file()) bytes += in_blocks(file.file_size());
    }
    by_time.emplace(folder.last_write_time(), std::pair(key, bytes));
  }
  for (const auto& [time, entry] : by_time) keys_.put(entry.first, {}, entry.second);
  make_room(0);
}

std::optional<Content> DiskCache::find(const std::string& key) {
  if (keys_.use(key) == nullptr) return std::nullopt;
  try {
    Content content = map_folder(folder_ / key);
    if (model::digest_of(content.files) != messages::digest_in(key))
      throw InputError("its files do not match their digest");
    std::error_code ignored;
    fs::last_write_time(folder_ / key, fs::file_time_type::clock::now(), ignored);
    return content;
  } catch (const std::runtime_error& error) {
    spdlog::warn("fetching adapter {:.12} again, since its copy on disk is unusable: {}", key, error.what());
    keys_.erase(key);
    remove_files(key);
    return std::nullopt;
  }
}

void DiskCache::insert(const std::string& key, const Content& content) {
  uint64_t bytes = kBlockBytes;
  for (const model::AdapterFile& file : content.files) bytes += in_blocks(file.bytes.size());
  if (bytes > capacity_bytes_ || !is_cache_key(key)) return;
  make_room(bytes);
  try {
    write_folder(folder_ / key, content);
    keys_.put(key, {}, bytes);
  } catch (const std::runtime_error& error) {
    if (!std::exchange(warned_, true))
      spdlog::warn("cannot keep adapters in {}: {}", folder_.string(), error.what());
    remove_files(key);
  }
}

void DiskCache::make_room(uint64_t bytes) {
  keys_.make_room(bytes, capacity_bytes_, [this](const std::string& key) { remove_files(key); });
}

void DiskCache::remove_files(const std::string& key) const {
  std::error_code ignored;
  fs::remove_all(folder_ / key, ignored);
}

}  // namespace lorafleet::worker
