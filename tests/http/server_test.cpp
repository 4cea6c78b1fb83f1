// The HTTP server, driven byte by byte over loopback.
#include "http/server.h"

#include <gmock/gmock.h>

#include <future>

#include "base/error.h"
#include "tests/http/raw_client.h"

namespace lorafleet::http {
namespace {

using testing::AllOf;
using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;
using testing::ThrowsMessage;

constexpr std::chrono::seconds kPatience{60};

// "/hold" hands its exchange to the test; every other path is answered with what was asked.
class HttpServer : public testing::Test {
 protected:
  int start(const ServerSetup& setup = {}) {
    const auto handle = [this](const Request& request, const std::shared_ptr<Exchange>& exchange) {
      if (request.path == "/hold") return held_.set_value(exchange);
      if (request.path == "/throw") throw std::runtime_error("the handler broke");
      if (request.path == "/drop") return;
      exchange->reply({.body = "<" + request.method + "|" + request.path + "|" + request.query + "|" +
                               request.body + ">"});
    };
    const auto screen = [](const Request& request) -> std::optional<Response> {
      if (request.header("x-refuse").empty()) return std::nullopt;
      return Response{.status = 401};
    };
    return server
        .emplace(setup,
                 Handlers{.handle = handle,
                          .screen = screen,
                          .streams_body = [](const Request& request) { return request.method == "PUT"; }})
        .port();
  }

  std::shared_ptr<Exchange> hold(const RawClient& client, const std::string& version = "1.1") {
    client.send("GET /hold HTTP/" + version + "\r\n\r\n");
    return held_.get_future().get();
  }

  std::shared_ptr<Exchange> hold_upload(const RawClient& client, const std::string& headers) {
    client.send("PUT /hold HTTP/1.1\r\n" + headers + "\r\n\r\n");
    return held_.get_future().get();
  }

  // The last piece ends in a full stop. Throws if the callback is dropped.
  static std::string read_piece(Exchange& exchange, size_t max_bytes) {
    auto piece = std::make_shared<std::promise<std::string>>();
    std::future<std::string> future = piece->get_future();
    exchange.read_body(max_bytes, [piece = std::move(piece)](const std::string& bytes, bool last) {
      piece->set_value(last ? bytes + "." : bytes);
    });
    return future.get();
  }

  static std::future<void> closing_of(Exchange& exchange) {
    const auto closed = std::make_shared<std::promise<void>>();
    exchange.on_close([closed] { closed->set_value(); });
    return closed->get_future();
  }

  static void expect_set(std::future<void> future) {
    ASSERT_EQ(future.wait_for(kPatience), std::future_status::ready);
    EXPECT_NO_THROW(future.get());
  }

  std::optional<Server> server;

 private:
  std::promise<std::shared_ptr<Exchange>> held_;
};

TEST_F(HttpServer, AnswersPipelinedRequestsInOrderOnOneConnection) {
  RawClient client(start());
  client.send("POST /a%2Fb%zz?x=%20 HTTP/1.1\r\nContent-Length: 2\r\n\r\nhiGET /second HTTP/1.1\r\n\r\n");
  EXPECT_THAT(client.read_until(">"),
              AllOf(StartsWith("HTTP/1.1 200 OK\r\n"), EndsWith("<POST|/a/b%zz|x=%20|hi>")));
  EXPECT_THAT(client.read_until(">"), EndsWith("\r\n\r\n<GET|/second||>"));
  client.send("GET /last HTTP/1.1\r\nConnection: close\r\n\r\n");
  EXPECT_THAT(client.read_until_closed(), AllOf(HasSubstr("Connection: close"), EndsWith("<GET|/last||>")));
}

TEST_F(HttpServer, AStreamedBodyComesInPiecesWithNoLimitAndTheConnectionGoesOn) {
  RawClient client(start({.max_body_bytes = 2}));
  const auto exchange = hold_upload(client, "Transfer-Encoding: chunked");
  client.send("3\r\nabc\r\n6\r\ndefghi\r\n0\r\n\r\nGET /next HTTP/1.1\r\n\r\n");
  EXPECT_EQ(read_piece(*exchange, 4), "abcd");
  EXPECT_EQ(read_piece(*exchange, 4), "efgh");
  EXPECT_EQ(read_piece(*exchange, 4), "i.");
  exchange->reply({.body = "<done>"});
  EXPECT_THAT(client.read_until(">"), HasSubstr("keep-alive"));
  EXPECT_THAT(client.read_until(">"), EndsWith("<GET|/next||>"));
}

TEST_F(HttpServer, AReplyBeforeTheEndOfAStreamedBodyClosesTheConnection) {
  RawClient client(start());
  const auto exchange = hold_upload(client, "Content-Length: 1000");
  client.send("abcGET /smuggled HTTP/1.1\r\n\r\n");
  exchange->reply({.status = 413});
  EXPECT_THAT(client.read_until_closed(),
              AllOf(StartsWith("HTTP/1.1 413"), HasSubstr("Connection: close"), Not(HasSubstr("smuggled"))));
}

TEST_F(HttpServer, ABrokenChunkOfAStreamedBodyIsA400) {
  RawClient client(start());
  const auto exchange = hold_upload(client, "Transfer-Encoding: chunked");
  client.send("zz\r\n");
  EXPECT_THROW(read_piece(*exchange, 4), std::future_error);
  EXPECT_THAT(client.read_until_closed(), StartsWith("HTTP/1.1 400"));
}

TEST_F(HttpServer, KeepsARequestThatArrivesDuringAReply) {
  RawClient client(start());
  const auto exchange = hold(client);
  client.send("GET /next HTTP/1.1\r\n\r\n");
  RawClient other(server->port());  // Once this is answered, the server has seen the early request.
  other.send("GET / HTTP/1.1\r\n\r\n");
  other.read_until(">");
  exchange->reply({.body = "<first>"});
  EXPECT_THAT(client.read_until(">"), EndsWith("<first>"));
  EXPECT_THAT(client.read_until(">"), EndsWith("<GET|/next||>"));
}

TEST_F(HttpServer, SendsNoBodyForHead) {
  RawClient client(start());
  client.send("HEAD /x HTTP/1.1\r\nConnection: close\r\n\r\n");
  EXPECT_THAT(client.read_until_closed(), EndsWith("Content-Length: 10\r\n\r\n"));
}

TEST_F(HttpServer, InvitesAndJoinsAChunkedBody) {
  RawClient client(start());
  client.send("POST / HTTP/1.1\r\nExpect: 100-Continue\r\nTransfer-Encoding: chunked\r\n\r\n");
  EXPECT_EQ(client.read_until("\r\n\r\n"), "HTTP/1.1 100 Continue\r\n\r\n");
  client.send("3\r\nabc\r\n");
  client.send("2\r\nde\r\n0\r\n\r\n");
  EXPECT_THAT(client.read_until(">"), EndsWith("|abcde>"));
}

TEST_F(HttpServer, RefusesALargeBodyBeforeItIsSent) {
  RawClient client(start({.max_body_bytes = 10}));
  client.send("POST / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 11\r\n\r\n");
  EXPECT_THAT(client.read_until_closed(), AllOf(StartsWith("HTTP/1.1 413"), HasSubstr("10 bytes")));
}

TEST_F(HttpServer, ItsRefusalReachesAClientThatSendsEverythingFirst) {
  RawClient client(start({.max_body_bytes = 10}));
  client.send("POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1000000\r\n" + std::string(1 << 24, 'x'));
  EXPECT_THAT(client.read_until_closed(), StartsWith("HTTP/1.1 413"));
}

TEST_F(HttpServer, RefusesWhatItCannotServe) {
  start();
  const std::pair<std::string, std::string> cases[] = {
      {"\x16\x03\x01 hello\r\n\r\n", "400"},
      {"POST / HTTP/1.1\r\nContent-Length: -1\r\n\r\n", "400"},
      {"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1;" + std::string(200000, 'x'), "400"},
      {"GET / HTTP/1.1\r\nX: " + std::string(40000, 'x') + "\r\n\r\n", "431"},
      {"POST / HTTP/1.1\r\nX-Refuse: yes\r\nContent-Length: 5\r\n\r\n", "401"},
      {"GET /throw HTTP/1.1\r\n\r\n", "500"},
  };
  for (const auto& [request, status] : cases) {
    RawClient client(server->port());
    client.send(request);
    EXPECT_THAT(client.read_until("\r\n"), StartsWith("HTTP/1.1 " + status)) << request.substr(0, 60);
  }
}

TEST_F(HttpServer, StreamsPiecesAsAnotherThreadWritesThem) {
  RawClient client(start());
  const auto exchange = hold(client);
  exchange->start_stream({.body = "one"});
  EXPECT_THAT(client.read_until("one\r\n"), EndsWith("Transfer-Encoding: chunked\r\n\r\n3\r\none\r\n"));
  exchange->write("");
  exchange->write("sixteen letters.");
  exchange->finish();
  EXPECT_EQ(client.read_until("\r\n\r\n"), "10\r\nsixteen letters.\r\n0\r\n\r\n");
  client.send("GET /again HTTP/1.1\r\n\r\n");
  EXPECT_THAT(client.read_until(">"), EndsWith("<GET|/again||>"));
  EXPECT_FALSE(exchange->closed());
}

TEST_F(HttpServer, StreamsWithoutChunksToAnOldClient) {
  RawClient client(start());
  const auto exchange = hold(client, "1.0");
  exchange->start_stream({.body = "one"});
  exchange->write("two");
  exchange->finish();
  EXPECT_THAT(client.read_until_closed(), AllOf(Not(HasSubstr("chunked")), EndsWith("\r\n\r\nonetwo")));
}

TEST_F(HttpServer, NoticesAClosedConnectionWhileNothingIsWritten) {
  std::optional<RawClient> client(start());
  const auto exchange = hold(*client);
  auto closing = closing_of(*exchange);
  EXPECT_FALSE(exchange->closed());
  client.reset();
  expect_set(std::move(closing));
  EXPECT_TRUE(exchange->closed());
  expect_set(closing_of(*exchange));
}

TEST_F(HttpServer, CutsOffAReaderThatFallsBehindAndNoOther) {
  const RawClient client(start({.max_stream_buffer_bytes = 1 << 20}));
  const auto exchange = hold(client);
  auto closing = closing_of(*exchange);
  exchange->start_stream({});
  const std::string piece(1 << 16, 'x');
  for (int i = 0; i < 4096 && !exchange->closed(); ++i) exchange->write(piece);
  expect_set(std::move(closing));
  RawClient other(server->port());
  other.send("GET /other HTTP/1.1\r\n\r\n");
  EXPECT_THAT(other.read_until(">"), EndsWith("<GET|/other||>"));
}

TEST_F(HttpServer, ClosesIdleConnectionsButLetsAHandlerTakeItsTime) {
  RawClient waiting(start({.idle_timeout_ms = 500}));
  const auto exchange = hold(waiting);
  RawClient silent(server->port());
  RawClient stuck(server->port());
  stuck.send("POST / HTTP/1.1\r\nContent-Length: 5\r\n\r\nab");
  EXPECT_EQ(silent.read_until_closed(), "");
  EXPECT_EQ(stuck.read_until_closed(), "");
  exchange->reply({.body = "<late>"});
  EXPECT_THAT(waiting.read_until(">"), EndsWith("<late>"));
}

TEST_F(HttpServer, ClosesTheConnectionOfAnExchangeThatIsDropped) {
  RawClient client(start());
  client.send("GET /drop HTTP/1.1\r\n\r\n");
  EXPECT_EQ(client.read_until_closed(), "");
}

TEST_F(HttpServer, AnExchangeMayOutliveIt) {
  RawClient client(start());
  const auto exchange = hold(client);
  auto closing = closing_of(*exchange);
  server.reset();
  expect_set(std::move(closing));
  exchange->reply({.body = "too late"});
  EXPECT_EQ(client.read_until_closed(), "");
}

TEST_F(HttpServer, SendsACompleteReplyBeforeItStops) {
  RawClient client(start());
  hold(client)->reply({.body = "<goodbye>"});
  server.reset();
  EXPECT_THAT(client.read_until_closed(), EndsWith("<goodbye>"));
}

TEST_F(HttpServer, NamesATakenPort) {
  const int port = start();
  EXPECT_TRUE(server->on_loopback());
  EXPECT_THAT([&] { const Server second({.port = port}, {}); },
              ThrowsMessage<InputError>(HasSubstr(std::to_string(port) + " on 127.0.0.1 is already in use")));
}

}  // namespace
}  // namespace lorafleet::http
