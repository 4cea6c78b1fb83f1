// Drives libcurl one hop at a time, so that this file decides where a token goes.
#include "http/download.h"

#include <curl/curl.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <exception>

#include "http/curl.h"

namespace lorafleet::http {
namespace {

constexpr int kMaxRedirects = 10;
constexpr size_t kMaxHeaders = 256;
constexpr uint64_t kMaxUnwantedBytes = 1 << 20;  // Of an error's or a redirect's body.

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
}

bool is_redirect(int status) { return status >= 300 && status < 400; }

}  // namespace

struct Downloader::Transfer {
  const Sink* sink = nullptr;  // Null for a HEAD.
  uint64_t offset = 0;
  CURL* curl = nullptr;
  DownloadReply reply;
  uint64_t body_bytes = 0;  // Of this hop.
  std::exception_ptr failure;

  int status() const {
    long code = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &code);
    return static_cast<int>(code);
  }

  static size_t take_header(char* data, size_t /*one*/, size_t size, void* self) {
    auto& headers = static_cast<Transfer*>(self)->reply.headers;
    const std::string_view line(data, size);
    const size_t colon = line.find(':');
    if (colon == std::string_view::npos || headers.size() == kMaxHeaders) return size;
    std::string name(line.substr(0, colon));
    std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
    headers[name] = trimmed(line.substr(colon + 1));
    return size;
  }

  // Returning less than `size` ends the transfer.
  static size_t take_body(char* data, size_t /*one*/, size_t size, void* self) {
    Transfer& transfer = *static_cast<Transfer*>(self);
    const uint64_t position = transfer.body_bytes;
    transfer.body_bytes += size;
    const int status = transfer.status();
    if (status != 200 && status != 206) return transfer.body_bytes > kMaxUnwantedBytes ? 0 : size;
    // A 200 starts at the file's first byte, whatever was asked for.
    const uint64_t skipped = status == 200 && position < transfer.offset ? transfer.offset - position : 0;
    try {
      if (skipped < size) (*transfer.sink)(std::as_bytes(std::span(data, size)).subspan(skipped));
      return size;
    } catch (...) {
      transfer.failure = std::current_exception();
      return 0;
    }
  }
};

// As curl itself will read it. Empty if it has none.
static std::string host_of(const std::string& url) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parsed(curl_url(), curl_url_cleanup);
  char* host = nullptr;
  if (curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK ||
      curl_url_get(parsed.get(), CURLUPART_HOST, &host, 0) != CURLUE_OK)
    return "";
  return std::unique_ptr<char, void (*)(void*)>(host, curl_free).get();
}

std::string DownloadReply::header(std::string_view name) const {
  const auto found = headers.find(name);
  return found != headers.end() ? found->second : "";
}

Downloader::Downloader() : curl_(new_handle(), curl_easy_cleanup) {}

DownloadReply Downloader::head(const DownloadSource& source, std::string_view final_header) {
  Transfer transfer;
  return follow(source, transfer, final_header);
}

DownloadReply Downloader::get(const DownloadSource& source, uint64_t offset, const Sink& sink) {
  Transfer transfer{&sink, offset};
  return follow(source, transfer, {});
}

DownloadReply Downloader::follow(const DownloadSource& source, Transfer& transfer,
                                 std::string_view final_header) {
  std::string url = source.url;
  for (int redirects = 0; redirects <= kMaxRedirects; ++redirects) {
    std::erase_if(transfer.reply.headers, [](const auto& header) { return !header.first.starts_with("x-"); });
    if (source.check_host) source.check_host(host_of(url));
    perform(url, source, transfer);
    const char* next = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &next);
    const bool is_final = !final_header.empty() && transfer.reply.headers.contains(final_header);
    if (!is_redirect(transfer.reply.status) || next == nullptr || is_final) return std::move(transfer.reply);
    url = next;
  }
  throw InputError(fmt::format("{} redirects more than {} times", source.url, kMaxRedirects));
}

void Downloader::perform(const std::string& url, const DownloadSource& source, Transfer& transfer) {
  const std::string origin = origin_of(url);
  CURL* curl = transfer.curl = curl_.get();
  transfer.body_bytes = 0;
  std::array<char, CURL_ERROR_SIZE> reason{};
  curl_easy_reset(curl);
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "lorafleet");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, reason.data());
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, long{source.timeout_s});
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, long{source.timeout_s});
  // Sizes and offsets then count the file's own bytes.
  curl_easy_setopt(curl, CURLOPT_ACCEPT_ENCODING, "identity");
  curl_easy_setopt(curl, CURLOPT_NOBODY, transfer.sink == nullptr ? 1L : 0L);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, Transfer::take_header);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, Transfer::take_body);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  use_certificates_from_environment(curl);
  if (transfer.offset > 0) curl_easy_setopt(curl, CURLOPT_RANGE, fmt::format("{}-", transfer.offset).c_str());
  if (!source.bearer_token.empty() && origin == origin_of(source.url)) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, source.bearer_token.c_str());
  }

  const CURLcode result = curl_easy_perform(curl);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, nullptr);
  if (transfer.failure) std::rethrow_exception(transfer.failure);
  if (result != CURLE_OK) {
    throw NetworkError(
        fmt::format("{}: {}", origin, reason[0] != '\0' ? reason.data() : curl_easy_strerror(result)));
  }
  transfer.reply.status = transfer.status();
}

}  // namespace lorafleet::http
