// Maps the calls of the catalog to their routes.
#include "sdk/client.h"

#include <fmt/format.h>

#include <cstdlib>

#include "config/values.h"
#include "sdk/bodies.h"
#include "sdk/connection.h"
#include "sdk/pending_file.h"
#include "sdk/wire.h"

namespace lorafleet::sdk {
namespace {

namespace fs = std::filesystem;
using enum Error::Kind;

std::string adapter_route(const std::string& id) {
  return route_to("/v1/adapters", id, "the adapter's name");
}

http::Call upload_call(const std::string& name, http::BodySource& body, const UploadOptions& options,
                       const Progress& progress) {
  std::string target = fmt::format("{}?activate={}", adapter_route(name), options.activate);
  add_parameter(target, "qkv_layout", options.qkv_layout);
  return {.method = "PUT", .target = target, .body = &body, .progress = progress};
}

}  // namespace

Server Server::from_environment() {
  Server server;
  const auto take = [](const char* variable, std::string& field) {
    const char* value = std::getenv(variable);
    if (value != nullptr && !config::trim(value).empty()) field = config::trim(value);
  };
  take("LORAFLEET_URL", server.url);
  take("LORAFLEET_API_KEY", server.api_key);
  take("LORAFLEET_TENANT", server.tenant);
  return server;
}

Client::Client(Server server) : connection_(std::make_unique<Connection>(std::move(server))) {}
Client::Client(Client&&) noexcept = default;
Client& Client::operator=(Client&&) noexcept = default;
Client::~Client() = default;

std::vector<Adapter> Client::adapters() {
  return connection_->ask({.target = "/v1/adapters"}, read_adapters);
}

std::vector<Adapter> Client::adapters_of_all_tenants() {
  return connection_->ask({.target = "/v1/adapters?all=true"}, read_adapters);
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
  return connection_->ask(upload_call(name, body, options, progress), read_adapter);
}

Adapter Client::upload_files(const std::string& name, const std::vector<UploadFile>& files,
                             const UploadOptions& options, const Progress& progress) {
  TarBody body(files);
  return connection_->ask(upload_call(name, body, options, progress), read_adapter);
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
