// Beast's request parser, and what it has read as plain data. For server.cpp alone.
#pragma once

#include <boost/beast/core/buffers_range.hpp>
#include <boost/beast/http/parser.hpp>

#include "http/exchange.h"
#include "http/message.h"

namespace lorafleet::http {

// Unlike Beast's string_body it reserves nothing, so a body of any stated length can be taken in pieces.
struct AppendedBody {
  using value_type = std::string;

  struct reader {  // NOLINT(readability-identifier-naming): Beast's name.
    template <class Header>
    reader(Header& /*header*/, std::string& into) : body(into) {}

    void init(const boost::optional<uint64_t>& /*length*/, boost::system::error_code& error) { error = {}; }
    void finish(boost::system::error_code& error) { error = {}; }

    template <class Buffers>
    size_t put(const Buffers& buffers, boost::system::error_code& error) {
      const size_t before = body.size();
      for (const auto buffer : boost::beast::buffers_range_ref(buffers))
        body.append(static_cast<const char*>(buffer.data()), buffer.size());
      error = {};
      return body.size() - before;
    }

    std::string& body;
  };
};

using Parser = boost::beast::http::request_parser<AppendedBody>;

inline Request request_of(const Parser::value_type& message) {
  Request request;
  request.method =
      message.method() == boost::beast::http::verb::head ? "GET" : std::string(message.method_string());
  const std::string target(message.target());
  const size_t mark = target.find('?');
  request.path = percent_decoded(target.substr(0, mark));
  if (mark != std::string::npos) request.query = target.substr(mark + 1);
  for (const auto& field : message) {
    std::string name(field.name_string());
    for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
    request.headers.emplace_back(std::move(name), field.value());
  }
  return request;
}

inline Framing framing_of(const Parser::value_type& message) {
  const bool modern = message.version() >= 11;
  return {.keep_alive = modern && message.keep_alive(),
          .chunks = modern,
          .head_only = message.method() == boost::beast::http::verb::head};
}

}  // namespace lorafleet::http
