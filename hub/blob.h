// Downloads one file: resumed where an earlier try ended, with its progress shown, and verified.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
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

// The hub answered with such a status.
class BusyError : public http::NetworkError {
 public:
  BusyError(const std::string& message, const http::DownloadReply& reply);

  std::optional<int> wait_s;  // From Retry-After or RateLimit.
};

// Runs `attempt` until it throws no NetworkError. A busy hub gets five more tries, as from huggingface_hub:
// after the time that it asks for, or else after 1, 2, 4, 8 and 8 seconds. One that does not answer gets two.
void with_retries(const std::function<void()>& attempt);

// The caller holds the blob's lock. `path` appears only once it is whole. Throws InputError.
void download_blob(http::Downloader& downloader, const RemoteFile& file, const std::filesystem::path& path);

}  // namespace lorafleet::model
