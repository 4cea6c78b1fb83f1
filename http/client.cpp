// Drives one call through libcurl's easy interface.
#include "http/client.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <exception>

#include "http/curl.h"

namespace lorafleet::http {
namespace {

constexpr int kConnectTimeoutS = 10;
constexpr size_t kMaxHeldBytes = size_t{256} << 20;
// A longer body waits for the server's leave, so that a refusal comes before it is sent.
constexpr uint64_t kMaxUnaskedBytes = 1 << 20;

using HeaderList = std::unique_ptr<curl_slist, void (*)(curl_slist*)>;

struct Transfer {
  const Call& call;
  CURL* curl = nullptr;
  std::string held;
  std::exception_ptr failure;

  int status() const {
    long code = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &code);
    return static_cast<int>(code);
  }

  // No exception may pass through libcurl.
  template <class Result, class Work>
  static Result guarded(void* self, Result on_failure, const Work& work) {
    Transfer& transfer = *static_cast<Transfer*>(self);
    try {
      return work(transfer);
    } catch (...) {
      transfer.failure = std::current_exception();
      return on_failure;
    }
  }

  static size_t take(char* data, size_t /*one*/, size_t size, void* self) {
    return guarded<size_t>(self, 0, [&](Transfer& transfer) {
      if (transfer.call.sink && transfer.status() / 100 == 2) {
        transfer.call.sink({data, size});
      } else if (transfer.held.append(data, size).size() > kMaxHeldBytes) {
        throw NetworkError(fmt::format("its reply is longer than {} MiB", kMaxHeldBytes >> 20));
      }
      return size;
    });
  }

  static size_t give(char* data, size_t /*one*/, size_t size, void* self) {
    return guarded<size_t>(self, CURL_READFUNC_ABORT,
                           [&](Transfer& transfer) { return transfer.call.body->read({data, size}); });
  }

  static int seek(void* self, curl_off_t offset, int origin) {
    if (offset != 0 || origin != SEEK_SET) return CURL_SEEKFUNC_CANTSEEK;
    return guarded<int>(self, CURL_SEEKFUNC_FAIL, [](Transfer& transfer) {
      transfer.call.body->rewind();
      return CURL_SEEKFUNC_OK;
    });
  }

  static int report(void* self, curl_off_t to_receive, curl_off_t received, curl_off_t to_send,
                    curl_off_t sent) {
    return guarded<int>(self, 1, [&](Transfer& transfer) {
      const Call& call = transfer.call;
      call.progress(call.sink ? received : sent, call.sink ? to_receive : to_send);
      return 0;
    });
  }
};

// The list must outlive the transfer.
HeaderList attach_body(Transfer& transfer) {
  const BodySource& body = *transfer.call.body;
  CURL* curl = transfer.curl;
  curl_slist* headers =
      curl_slist_append(nullptr, fmt::format("Content-Type: {}", body.content_type()).c_str());
  headers = curl_slist_append(headers, body.size() > kMaxUnaskedBytes ? "Expect: 100-continue" : "Expect:");
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
  curl_easy_setopt(curl, CURLOPT_UPLOAD, 1L);
  curl_easy_setopt(curl, CURLOPT_INFILESIZE_LARGE, static_cast<curl_off_t>(body.size()));
  curl_easy_setopt(curl, CURLOPT_READFUNCTION, Transfer::give);
  curl_easy_setopt(curl, CURLOPT_READDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_SEEKFUNCTION, Transfer::seek);
  curl_easy_setopt(curl, CURLOPT_SEEKDATA, &transfer);
  return {headers, curl_slist_free_all};
}

void aim(CURL* curl, const DownloadSource& server, const Call& call) {
  curl_easy_setopt(curl, CURLOPT_URL, (server.url + call.target).c_str());
  curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, call.method.c_str());
  curl_easy_setopt(curl, CURLOPT_PATH_AS_IS, 1L);
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "lorafleet");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, long{std::min(server.timeout_s, kConnectTimeoutS)});
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, long{server.timeout_s});
  use_certificates_from_environment(curl);
  if (server.bearer_token.empty()) return;
  curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
  curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, server.bearer_token.c_str());
}

}  // namespace

Client::Client(DownloadSource server) : server_(std::move(server)), curl_(new_handle(), curl_easy_cleanup) {}

Reply Client::send(const Call& call) {
  CURL* curl = curl_.get();
  Transfer transfer{call, curl};
  std::array<char, CURL_ERROR_SIZE> reason{};
  curl_easy_reset(curl);
  aim(curl, server_, call);
  const HeaderList headers =
      call.body != nullptr ? attach_body(transfer) : HeaderList(nullptr, curl_slist_free_all);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, reason.data());
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, Transfer::take);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, call.progress ? 0L : 1L);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, Transfer::report);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &transfer);

  const CURLcode result = curl_easy_perform(curl);
  const char* type = nullptr;
  curl_easy_getinfo(curl, CURLINFO_CONTENT_TYPE, &type);
  Reply reply{transfer.status(), type != nullptr ? type : "", std::move(transfer.held)};
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, nullptr);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 1L);
  if (transfer.failure) std::rethrow_exception(transfer.failure);
  // A server that refuses a body may close the connection before all of it is sent.
  if (result == CURLE_OK || (reply.status >= 400 && !reply.body.empty())) return reply;
  if (result == CURLE_OPERATION_TIMEDOUT) throw NetworkError("it did not answer in time");
  if (result == CURLE_COULDNT_CONNECT) throw NetworkError("nothing accepts a connection there");
  throw NetworkError(reason[0] != '\0' ? reason.data() : curl_easy_strerror(result));
}

std::string escape(std::string_view text) {
  if (text.empty()) return {};
  const std::unique_ptr<char, void (*)(void*)> escaped(
      curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size())), curl_free);
  invariant(escaped != nullptr, "libcurl escapes text");
  return escaped.get();
}

}  // namespace lorafleet::http
