// Every entry appears at once, by a rename or as a link, so readers need no lock.
#include "hub/cache.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <fstream>
#include <random>

namespace lorafleet::model {
namespace {

namespace fs = std::filesystem;

bool is_made_of(std::string_view text, std::string_view punctuation) {
  return !text.empty() && std::ranges::all_of(text, [&](unsigned char c) {
    return std::isalnum(c) != 0 || punctuation.find(static_cast<char>(c)) != std::string_view::npos;
  });
}

bool has(std::string_view text, std::string_view part) { return text.find(part) != std::string_view::npos; }

bool is_id_part(std::string_view part) {
  const auto is_inner = [](char c) { return c == '.' || c == '-'; };
  return is_made_of(part, "._-") && part.size() <= 96 && !is_inner(part.front()) && !is_inner(part.back()) &&
         !has(part, "..") && !has(part, "--");
}

fs::path temporary_beside(const fs::path& path) {
  return fmt::format("{}.{:x}.tmp", path.string(), std::random_device()());
}

[[noreturn]] void fail_to_write(const fs::path& path) {
  throw fs::filesystem_error("cannot write", path, std::error_code(errno, std::generic_category()));
}

}  // namespace

bool is_repository_id(std::string_view id) {
  const size_t slash = id.find('/');
  return is_id_part(id.substr(0, slash)) &&
         (slash == std::string_view::npos || is_id_part(id.substr(slash + 1)));
}

bool is_revision(std::string_view revision) {
  return is_made_of(revision, "._-/+=@") && revision.size() <= 200 && !has(revision, "..") &&
         !revision.starts_with('/') && !revision.starts_with('.') && !revision.ends_with('/');
}

bool is_commit(std::string_view text) {
  return text.size() == 40 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

bool is_etag(std::string_view text) { return is_made_of(text, "_-") && text.size() <= 128; }

RepositoryCache::RepositoryCache(const fs::path& root, std::string id) {
  if (const size_t slash = id.find('/'); slash != std::string::npos) id.replace(slash, 1, "--");
  folder_ = root / ("models--" + id);
  locks_ = root / ".locks" / folder_.filename();
}

std::optional<std::string> RepositoryCache::commit_of(const std::string& revision) const {
  if (is_commit(revision)) return revision;
  std::string commit;
  std::ifstream(folder_ / "refs" / revision) >> commit;
  return is_commit(commit) ? std::optional(commit) : std::nullopt;
}

void RepositoryCache::record_commit(const std::string& revision, const std::string& commit) const {
  if (commit_of(revision) == commit) return;
  const fs::path path = folder_ / "refs" / revision;
  const fs::path temporary = temporary_beside(path);
  create_directories(path.parent_path());
  if (!(std::ofstream(temporary) << commit << std::flush)) fail_to_write(temporary);
  rename(temporary, path);
}

void RepositoryCache::link(const std::string& commit, const std::string& file,
                           const std::string& etag) const {
  const fs::path path = snapshot(commit) / file;
  // Beside the blob, so that a snapshot never shows it.
  const fs::path temporary = temporary_beside(blob(etag));
  create_directories(path.parent_path());
  std::error_code no_links;
  create_symlink(blob(etag).lexically_relative(path.parent_path()), temporary, no_links);
  if (no_links) copy_file(blob(etag), temporary);
  rename(temporary, path);
}

bool RepositoryCache::is_known_absent(const std::string& commit, const std::string& file) const {
  return exists(folder_ / ".no_exist" / commit / file);
}

// It only saves a request, so a cache that is read-only goes without.
void RepositoryCache::record_absent(const std::string& commit, const std::string& file) const {
  std::error_code ignored;
  create_directories((folder_ / ".no_exist" / commit / file).parent_path(), ignored);
  const std::ofstream marker(folder_ / ".no_exist" / commit / file);
}

Descriptor RepositoryCache::lock(const std::string& etag, const std::string& file) const {
  create_directories(locks_);
  create_directories(folder_ / "blobs");
  const fs::path path = locks_ / (etag + ".lock");
  Descriptor lock(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0664));
  if (lock.number() < 0) fail_to_write(path);
  if (::flock(lock.number(), LOCK_EX | LOCK_NB) == 0) return lock;
  spdlog::info("waiting for another download of {}", file);
  while (::flock(lock.number(), LOCK_EX) != 0) {
    if (errno != EINTR) fail_to_write(path);
  }
  return lock;
}

}  // namespace lorafleet::model
