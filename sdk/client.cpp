// Maps each call to its route, and each failure to an Error.
#include "sdk/client.h"

#include <fmt/format.h>

#include "config/values.h"
#include "sdk/bodies.h"
#include "sdk/pending_file.h"
#include "sdk/wire.h"

namespace lorafleet::sdk {
namespace {

namespace fs = std::filesystem;
using enum Error::Kind;

std::string adapter_route(const std::string& id) {
  if (id.empty()) throw Error(kRefused, "the adapter's name is empty");
  return "/v1/adapters/" + http::escape(id);
}

}  // namespace

class Client::Connection {
 public:
  explicit Connection(Server server)
      : server_(std::move(server)), http_({server_.url, server_.api_key, server_.timeout_s}) {}

  // Returns only a 2xx.
  http::Reply send(const http::Call& call) {
    try {
      http::Reply reply = http_.send(call);
      if (reply.status / 100 != 2) refuse(call, reply);
      return reply;
    } catch (const http::NetworkError& error) {
      throw Error(kUnavailable, fmt::format("no whole reply from {}: {}", server_.url, error.what()));
    }
  }

  template <class Value>
  Value ask(const http::Call& call, std::optional<Value> (*read)(std::string_view)) {
    const http::Reply reply = send(call);
    std::optional<Value> value = read(reply.body);
    if (!value) refuse_stranger(call, reply.status);
    return std::move(*value);
  }

  std::string ask_for_line(const std::string& route, std::string json) {
    JsonBody body(std::move(json));
    const http::Call call{.method = "POST", .target = route, .body = &body};
    const http::Reply reply = send(call);
    if (!reply.content_type.starts_with("text/plain")) refuse_stranger(call, reply.status);
    return std::string(config::trim(reply.body));
  }

  Adapter upload(const std::string& name, http::BodySource& body, const UploadOptions& options,
                 const Progress& progress) {
    std::string target = fmt::format("{}?activate={}", adapter_route(name), options.activate);
    if (!options.qkv_layout.empty()) target += "&qkv_layout=" + http::escape(options.qkv_layout);
    return ask({.method = "PUT", .target = target, .body = &body, .progress = progress}, read_adapter);
  }

  // Such as a proxy, or another program on that port.
  [[noreturn]] void refuse_stranger(const http::Call& call, int status) const {
    throw Error(kUnavailable,
                fmt::format("{} answered {} {} with HTTP {}, but not as lorafleet does", server_.url,
                            call.method, call.target.substr(0, call.target.find('?')), status),
                status);
  }

 private:
  [[noreturn]] void refuse(const http::Call& call, const http::Reply& reply) const {
    const int status = reply.status;
    if (status == 401) {
      throw Error(
          kDenied,
          server_.url + (server_.api_key.empty() ? " needs an API key" : " does not accept the API key"),
          status);
    }
    const std::optional<std::string> message = read_error_message(reply.body);
    if (!message && status == 413)
      throw Error(kRefused, fmt::format("a proxy at {} finds the body too large", server_.url), status);
    if (!message) refuse_stranger(call, status);
    const bool is_unavailable = status == 429 || status >= 500;
    throw Error(status == 403 ? kDenied : (is_unavailable ? kUnavailable : kRefused), *message, status);
  }

  Server server_;
  http::Client http_;
};

Client::Client(Server server) : connection_(std::make_unique<Connection>(std::move(server))) {}
Client::Client(Client&&) noexcept = default;
Client& Client::operator=(Client&&) noexcept = default;
Client::~Client() = default;

std::vector<Adapter> Client::adapters() {
  return connection_->ask({.target = "/v1/adapters"}, read_adapters);
}

Adapter Client::adapter(const std::string& id) {
  return connection_->ask({.target = adapter_route(id)}, read_adapter);
}

Adapter Client::change_adapter(const std::string& name, const AdapterChange& change) {
  JsonBody body(write_change(change));
  return connection_->ask({.method = "PATCH", .target = adapter_route(name), .body = &body}, read_adapter);
}

void Client::remove_adapter(const std::string& id) {
  connection_->ask({.method = "DELETE", .target = adapter_route(id)}, read_deleted);
}

Adapter Client::upload_archive(const std::string& name, const fs::path& archive, const UploadOptions& options,
                               const Progress& progress) {
  FileBody body(archive);
  return connection_->upload(name, body, options, progress);
}

Adapter Client::upload_files(const std::string& name, const std::vector<UploadFile>& files,
                             const UploadOptions& options, const Progress& progress) {
  TarBody body(files);
  return connection_->upload(name, body, options, progress);
}

uint64_t Client::backup(const fs::path& file, const Progress& progress) {
  // A whole tar ends in two empty blocks. A proxy may have turned a broken reply into a finished one.
  constexpr size_t kEndBytes = 1024;
  PendingFile pending(file);
  std::string end;
  const auto keep = [&](std::string_view bytes) {
    pending.append(bytes);
    end += bytes.substr(bytes.size() - std::min(bytes.size(), kEndBytes));
    end.erase(0, end.size() - std::min(end.size(), kEndBytes));
  };
  const int status = connection_->send({.target = "/v1/backup", .sink = keep, .progress = progress}).status;
  if (end != std::string(kEndBytes, '\0')) {
    throw Error(kUnavailable, fmt::format("the server's {} bytes are not a whole backup", pending.size()),
                status);
  }
  pending.commit();
  return pending.size();
}

Restored Client::restore(const fs::path& file, const RestoreOptions& options, const Progress& progress) {
  FileBody body(file);
  const std::string target = options.replace ? "/v1/restore?replace=true" : "/v1/restore";
  return connection_->ask({.method = "POST", .target = target, .body = &body, .progress = progress},
                          read_restored);
}

std::string Client::merge(const std::string& replica, const std::string& stack) {
  return connection_->ask_for_line("/v1/cluster/merge", write_merge(replica, stack));
}

std::string Client::unmerge(const std::string& replica) {
  return connection_->ask_for_line("/v1/cluster/unmerge", write_merge(replica, std::nullopt));
}

}  // namespace lorafleet::sdk
