// Drives libcurl's multi interface from epoll, so that an event costs the same however many streams are open.
#include "http/stream_client.h"

#include <curl/curl.h>
#include <fmt/format.h>
#include <sys/epoll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <exception>
#include <unordered_map>
#include <utility>
#include <vector>

namespace lorafleet::http {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kMaxErrorBodyBytes = 4096;
constexpr long kMaxKeptConnections = 1 << 16;
constexpr auto kSilenceCheckPeriod = std::chrono::milliseconds(250);

struct Stream {
  std::string body;
  StreamReader reader;
  EventParser parser;
  StreamEnd end;
  Clock::time_point last_heard = Clock::now();
  std::exception_ptr thrown;  // By the reader, and held until libcurl has returned.
  std::unique_ptr<CURL, void (*)(CURL*)> curl{curl_easy_init(), curl_easy_cleanup};

  bool is_accepted() {
    long status = 0;
    curl_easy_getinfo(curl.get(), CURLINFO_RESPONSE_CODE, &status);
    end.status = static_cast<int>(status);
    return status == 200;
  }

  // Returning less than `size` ends the transfer.
  static size_t take_bytes(char* data, size_t /*one*/, size_t size, void* self) {
    Stream& stream = *static_cast<Stream*>(self);
    stream.last_heard = Clock::now();
    if (!stream.is_accepted()) {
      stream.end.body.append(data, size);
      return stream.end.body.size() > kMaxErrorBodyBytes ? 0 : size;
    }
    try {
      stream.parser.feed({data, size}, stream.reader.on_event);
      return size;
    } catch (...) {
      stream.thrown = std::current_exception();
      return 0;
    }
  }

  void conclude(std::string failure) {
    end.failure = std::move(failure);
    try {
      const bool is_whole = is_accepted() && end.failure.empty();
      if (thrown) std::rethrow_exception(thrown);
      if (is_whole) parser.finish(reader.on_event);
    } catch (const InputError& error) {
      end.failure = error.what();
    }
    reader.on_end(end);
  }
};

}  // namespace

class StreamClient::Loop {
 public:
  explicit Loop(DownloadSource target) : target_(std::move(target)) {
    invariant(curl_global_init(CURL_GLOBAL_DEFAULT) == CURLE_OK, "libcurl starts");
    multi_ = curl_multi_init();
    invariant(multi_ != nullptr && epoll_ >= 0, "libcurl and epoll start");
    curl_multi_setopt(multi_, CURLMOPT_SOCKETFUNCTION, watch_socket);
    curl_multi_setopt(multi_, CURLMOPT_SOCKETDATA, this);
    curl_multi_setopt(multi_, CURLMOPT_MAXCONNECTS, kMaxKeptConnections);
    // Without the empty Expect, a long body would wait for the server's leave.
    for (const char* header : {"Content-Type: application/json", "Accept: text/event-stream", "Expect:"}) {
      headers_ = curl_slist_append(headers_, header);
    }
  }

  ~Loop() {
    for (const auto& [curl, stream] : streams_) curl_multi_remove_handle(multi_, curl);
    streams_.clear();
    curl_multi_cleanup(multi_);
    curl_slist_free_all(headers_);
    close(epoll_);
    curl_global_cleanup();
  }

  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;

  void post(std::string body, StreamReader reader) {
    auto stream = std::make_unique<Stream>();
    stream->body = std::move(body);
    stream->reader = std::move(reader);
    CURL* curl = stream->curl.get();
    invariant(curl != nullptr, "libcurl makes a handle");
    aim(curl);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, stream->body.c_str());
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, Stream::take_bytes);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, stream.get());
    invariant(curl_multi_add_handle(multi_, curl) == CURLM_OK, "libcurl takes a transfer");
    streams_.emplace(curl, std::move(stream));
  }

  void poll(Clock::duration patience) {
    std::array<epoll_event, 256> ready;
    const int count = epoll_wait(epoll_, ready.data(), ready.size(), wait_ms(patience));
    int running = 0;
    for (int i = 0; i < count; ++i) {
      const int mask = ((ready[i].events & ~EPOLLOUT) != 0 ? CURL_CSELECT_IN : 0) |
                       ((ready[i].events & EPOLLOUT) != 0 ? CURL_CSELECT_OUT : 0);
      curl_multi_socket_action(multi_, ready[i].data.fd, mask, &running);
    }
    curl_multi_socket_action(multi_, CURL_SOCKET_TIMEOUT, 0, &running);
    end_finished_streams();
    end_silent_streams();
  }

  size_t open_streams() const { return streams_.size(); }

 private:
  static int watch_socket(CURL* /*curl*/, curl_socket_t socket, int what, void* self, void* /*assigned*/) {
    const int epoll = static_cast<Loop*>(self)->epoll_;
    epoll_event event{};
    event.data.fd = socket;
    if ((what & CURL_POLL_IN) != 0) event.events |= EPOLLIN;
    if ((what & CURL_POLL_OUT) != 0) event.events |= EPOLLOUT;
    if (what == CURL_POLL_REMOVE) {
      epoll_ctl(epoll, EPOLL_CTL_DEL, socket, nullptr);
    } else if (epoll_ctl(epoll, EPOLL_CTL_MOD, socket, &event) != 0) {
      epoll_ctl(epoll, EPOLL_CTL_ADD, socket, &event);
    }
    return 0;
  }

  void aim(CURL* curl) const {
    curl_easy_setopt(curl, CURLOPT_URL, target_.url.c_str());
    curl_easy_setopt(curl, CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers_);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "lorafleet");
    if (const char* file = std::getenv("SSL_CERT_FILE"); file != nullptr && *file != '\0') {
      curl_easy_setopt(curl, CURLOPT_CAINFO, file);
    }
    if (target_.bearer_token.empty()) return;
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, target_.bearer_token.c_str());
  }

  int wait_ms(Clock::duration patience) const {
    const auto bounded = std::clamp<Clock::duration>(patience, {}, kSilenceCheckPeriod);
    const long own = std::chrono::ceil<std::chrono::milliseconds>(bounded).count();
    long libcurls = -1;
    curl_multi_timeout(multi_, &libcurls);
    return static_cast<int>(libcurls < 0 ? own : std::min(own, libcurls));
  }

  void end(CURL* curl, std::string failure) {
    curl_multi_remove_handle(multi_, curl);
    streams_.extract(curl).mapped()->conclude(std::move(failure));
  }

  void end_finished_streams() {
    int left = 0;
    while (const CURLMsg* message = curl_multi_info_read(multi_, &left)) {
      const CURLcode result = message->data.result;
      end(message->easy_handle, result == CURLE_OK ? "" : curl_easy_strerror(result));
    }
  }

  void end_silent_streams() {
    const Clock::time_point now = Clock::now();
    if (now < next_silence_check_) return;
    next_silence_check_ = now + kSilenceCheckPeriod;
    std::vector<CURL*> silent;
    for (const auto& [curl, stream] : streams_) {
      if (now - stream->last_heard > std::chrono::seconds(target_.timeout_s)) silent.push_back(curl);
    }
    for (CURL* curl : silent) end(curl, fmt::format("the server was silent for {} s", target_.timeout_s));
  }

  DownloadSource target_;
  int epoll_ = epoll_create1(EPOLL_CLOEXEC);
  CURLM* multi_ = nullptr;
  curl_slist* headers_ = nullptr;
  std::unordered_map<CURL*, std::unique_ptr<Stream>> streams_;
  Clock::time_point next_silence_check_;
};

StreamClient::StreamClient(DownloadSource target) : loop_(std::make_unique<Loop>(std::move(target))) {}

StreamClient::~StreamClient() = default;

void StreamClient::post(std::string body, StreamReader reader) {
  loop_->post(std::move(body), std::move(reader));
}

void StreamClient::poll(Clock::duration patience) { loop_->poll(patience); }

size_t StreamClient::open_streams() const { return loop_->open_streams(); }

}  // namespace lorafleet::http
