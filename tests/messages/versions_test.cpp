// A scheduler and peers of other protocol versions.
#include <gmock/gmock.h>

#include <zmq.hpp>

#include "messages/frame.h"
#include "messages/listener.h"

namespace lorafleet::messages {
namespace {

CatalogChange catalog() {
  return {.whole = true, .added = {{.name = "shared"}, {.name = "own", .tenant = "t"}}};
}

// What a peer of that version first hears, heartbeats aside, when it is sent a message that is new in this
// version and then the catalog.
Frame first_heard_by(uint32_t protocol) {
  Listener listener({"tcp://127.0.0.1:0", "model", 10000});
  const auto on_up = [&](const Peer& peer) {
    listener.send(peer.epoch, SetDrained{});
    listener.send(peer.epoch, catalog());
  };
  listener.start(Epoch{1},
                 {on_up, [](const Peer&, const Message&) {}, [](const Peer&, const std::string&) {}});
  zmq::context_t context;
  zmq::socket_t socket(context, zmq::socket_type::dealer);
  socket.set(zmq::sockopt::rcvtimeo, 20000);
  socket.connect(listener.endpoint());
  const std::string hello =
      encode({.body = Hello{protocol, PeerKind::kGateway, "model", {}}, .protocol = protocol});
  socket.send(zmq::buffer(hello), zmq::send_flags::none);
  for (zmq::message_t bytes; socket.recv(bytes);) {
    const std::optional<Frame> frame = decode(bytes.to_string_view());
    if (frame && !std::holds_alternative<Heartbeat>(frame->body)) return *frame;
  }
  throw std::runtime_error("nothing arrived");
}

TEST(Versions, TheOneBeforeHearsNoNewMessageNoGapAndNoTenantsName) {
  const Frame frame = first_heard_by(kProtocolVersion - 1);
  EXPECT_EQ(frame.number, 1U);
  const auto& change = std::get<CatalogChange>(std::get<Message>(frame.body));
  EXPECT_TRUE(change.added == std::vector{catalog().added[0]});
}

TEST(Versions, TheNextIsAcceptedAndToldOurs) {
  const Frame frame = first_heard_by(kProtocolVersion + 1);
  EXPECT_TRUE(std::get<Message>(frame.body) == Message{SetDrained{}});
  EXPECT_EQ(frame.protocol, kProtocolVersion);
}

TEST(Versions, OthersAreRefusedWithBothNumbers) {
  for (const uint32_t protocol : {kProtocolVersion - 2, kProtocolVersion + 2}) {
    EXPECT_THAT(std::get<Refusal>(first_heard_by(protocol).body).reason,
                testing::AllOf(testing::HasSubstr("version " + std::to_string(kProtocolVersion)),
                               testing::EndsWith("not " + std::to_string(protocol))));
  }
}

}  // namespace
}  // namespace lorafleet::messages
