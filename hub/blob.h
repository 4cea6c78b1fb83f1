// Downloads one file: resumed where an earlier try ended, with its progress shown, and verified.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "http/download.h"

namespace lorafleet::model {

struct RemoteFile {
  std::string name;
  http::DownloadSource source;
  std::string etag;  // The content's SHA-256 or its git hash. Of another kind, only the size is verified.
  uint64_t size = 0;
};

// A status that a later try may not get.
constexpr bool is_passing_fault(int status) { return status == 408 || status == 429 || status >= 500; }

// Runs `attempt` until it throws no NetworkError, three times at most, with pauses between.
void with_retries(const std::function<void()>& attempt);

// The caller holds the blob's lock. `path` appears only once it is whole. Throws InputError.
void download_blob(http::Downloader& downloader, const RemoteFile& file, const std::filesystem::path& path);

}  // namespace lorafleet::model
