// One commit of a repository on the hub. Files are asked for by name where possible, since a mirror may offer
// no listing.
#pragma once

#include <cstdint>
#include <filesystem>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "http/download.h"
#include "hub/blob.h"
#include "hub/cache.h"
#include "hub/settings.h"

namespace lorafleet::model {

class Repository {
 public:
  // Finds the revision's commit by asking for the file `first`. If the hub cannot say, it takes the
  // commit in the cache. The files fetched may have `max_bytes` in all.
  Repository(HubSettings settings, std::string id, const std::string& revision, const std::string& first,
             uint64_t max_bytes = std::numeric_limits<uint64_t>::max());

  std::filesystem::path folder() const { return cache_.snapshot(commit_); }

  bool has(const std::string& file);      // Downloads nothing.
  bool fetch(const std::string& file);    // Into folder(). False if there is no such file.
  void require(const std::string& file);  // Fetches, or throws InputError.
  // The names of the files in a folder, which is empty or ends in a slash. If the hub does not list them,
  // those in the cache.
  std::vector<std::string> list(const std::string& subfolder);
  // Lets the revision be found offline though the repository lacks `first`. Call it once all is fetched.
  void record(const std::string& revision) const { cache_.record_commit(revision, commit_); }
  // Throws InputError if only the cache is at hand, in which case a file that it lacks may still exist.
  void refuse_if_offline(const std::string& file) const;

 private:
  void refuse_if_meant_as_path(const std::string& file) const;
  void resolve(const std::string& revision, const std::string& first);
  bool fall_back_to_cache(const std::string& revision, const std::string& first, const std::string& reason);
  http::DownloadSource source_of(const std::string& revision, const std::string& file, int timeout_s) const;
  http::DownloadReply look_up(const std::string& revision, const std::string& file);
  std::optional<RemoteFile> find_remote(const std::string& file);
  [[noreturn]] void refuse(const http::DownloadReply& reply, const std::string& revision,
                           const std::string& file) const;
  void count_bytes(const std::string& file, uint64_t size);

  HubSettings settings_;
  std::string id_;
  RepositoryCache cache_;
  http::Downloader downloader_;
  uint64_t max_bytes_;
  std::map<std::string, uint64_t> sizes_;  // Of the files fetched.
  std::map<std::string, RemoteFile> found_;
  std::string commit_;
  std::string offline_reason_;  // Empty while the hub is used.
};

}  // namespace lorafleet::model
