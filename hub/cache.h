// One repository's part of Hugging Face's cache, which huggingface_hub may be using at the same time:
//   models--OWNER--NAME/blobs/ETAG, snapshots/COMMIT/FILE (a link to a blob), refs/REVISION (a commit),
//   .no_exist/COMMIT/FILE (a file known to be absent), and .locks/models--OWNER--NAME/ETAG.lock beside it.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "base/descriptor.h"

namespace lorafleet::model {

// Everything that becomes part of a path here passes one of these first.
bool is_repository_id(std::string_view id);
bool is_revision(std::string_view revision);
bool is_commit(std::string_view text);
bool is_etag(std::string_view text);

// Throws std::filesystem::filesystem_error where the cache cannot be written.
class RepositoryCache {
 public:
  RepositoryCache(const std::filesystem::path& root, std::string id);

  std::optional<std::string> commit_of(const std::string& revision) const;
  void record_commit(const std::string& revision, const std::string& commit) const;

  std::filesystem::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }
  std::filesystem::path blob(const std::string& etag) const { return folder_ / "blobs" / etag; }
  void link(const std::string& commit, const std::string& file, const std::string& etag) const;

  bool is_known_absent(const std::string& commit, const std::string& file) const;
  void record_absent(const std::string& commit, const std::string& file) const;

  // Waits for the right to write a blob, which lasts as long as the result. A process that dies gives it up.
  Descriptor lock(const std::string& etag, const std::string& file) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace lorafleet::model
