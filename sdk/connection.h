// What every call of the client goes through.
#pragma once

#include <optional>

#include "http/client.h"
#include "sdk/client.h"

namespace lorafleet::sdk {

// FOLDER/ID. An empty id would name the folder, so it is refused as `what`.
std::string route_to(std::string_view folder, const std::string& id, std::string_view what);
// Unless the value is empty.
void add_parameter(std::string& target, std::string_view name, std::string_view value);
Error::Kind kind_of_status(int status);

class Client::Connection {
 public:
  explicit Connection(Server server);

  // Returns only a 2xx.
  http::Reply send(http::Call call);

  template <class Value>
  Value ask(const http::Call& call, std::optional<Value> (*read)(std::string_view)) {
    const http::Reply reply = send(call);
    std::optional<Value> value = read(reply.body);
    if (!value) refuse_stranger(call, reply.status);
    return std::move(*value);
  }

  std::string ask_for_line(const std::string& route, std::string json);
  Reply generate(const std::string& route, std::string json, const Sink& on_text, const Progress& progress);
  // Such as a proxy, or another program on that port.
  [[noreturn]] void refuse_stranger(const http::Call& call, int status) const;
  const Server& server() const { return server_; }

 private:
  [[noreturn]] void refuse(const http::Call& call, const http::Reply& reply) const;

  Server server_;
  http::Client http_;
};

}  // namespace lorafleet::sdk
