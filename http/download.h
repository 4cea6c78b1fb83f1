// A blocking HTTP client for fetching files. It honours the usual proxy and certificate variables.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/error.h"

namespace lorafleet::http {

// No reply came, or one broke off. Trying again may help.
class NetworkError : public InputError {
 public:
  using InputError::InputError;
};

struct DownloadSource {
  std::string url;           // http or https.
  std::string bearer_token;  // Or empty. Sent to the url's own scheme, host and port, and to no other.
  int timeout_s = 30;        // For a connection, and for a silence within it.
  // If set, it gets the host of each request before that is made, redirects included, and may throw.
  std::function<void(const std::string& host)> check_host;
};

struct DownloadReply {
  int status = 0;
  // Names are in lower case. Those that start with "x-" carry over from the redirects that led here.
  std::map<std::string, std::string, std::less<>> headers;

  std::string header(std::string_view name) const;  // Empty if absent.
};

// Keeps connections open between calls, which follow redirects and throw NetworkError. For one thread.
class Downloader {
 public:
  using Sink = std::function<void(std::span<const std::byte>)>;

  Downloader();

  // A redirect that has the header `final_header` is the reply, and is not followed.
  DownloadReply head(const DownloadSource& source, std::string_view final_header = {});
  // If the status is 200 or 206, `sink` gets the file from `offset` on, whether or not the server knows
  // ranges. What `sink` throws ends the transfer and passes through.
  DownloadReply get(const DownloadSource& source, uint64_t offset, const Sink& sink);

 private:
  struct Transfer;
  DownloadReply follow(const DownloadSource& source, Transfer& transfer, std::string_view final_header);
  void perform(const std::string& url, const DownloadSource& source, Transfer& transfer);

  std::unique_ptr<void, void (*)(void*)> curl_;
};

}  // namespace lorafleet::http
