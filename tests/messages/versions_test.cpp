// A scheduler and peers of other protocol versions.
#include <gmock/gmock.h>

#include <future>
#include <zmq.hpp>

#include "messages/link/connection.h"
#include "messages/link/listener.h"

namespace lorafleet::messages {
namespace {

Frame answer_to_hello(uint32_t protocol) {
  Listener listener({"tcp://127.0.0.1:0", "model", 10000});
  listener.start(Epoch{1}, {[](const Peer&) {}, [](const Peer&, const Message&) {},
                            [](const Peer&, const std::string&) {}});
  zmq::context_t context;
  zmq::socket_t socket(context, zmq::socket_type::dealer);
  socket.set(zmq::sockopt::rcvtimeo, 20000);
  socket.connect(listener.endpoint());
  const std::string hello = encode(Frame{.body = Hello{protocol, PeerKind::kGateway, "model", {}}});
  socket.send(zmq::buffer(hello), zmq::send_flags::none);
  zmq::message_t bytes;
  if (!socket.recv(bytes)) throw std::runtime_error("nothing arrived");
  return decode<Frame>(bytes.to_string_view());
}

TEST(Versions, AnyOtherIsRefusedWithBothNumbers) {
  EXPECT_TRUE(std::holds_alternative<Heartbeat>(answer_to_hello(kProtocolVersion).body));
  for (const uint32_t protocol : {kProtocolVersion - 2, kProtocolVersion - 1, kProtocolVersion + 1}) {
    EXPECT_THAT(std::get<Refusal>(answer_to_hello(protocol).body).reason,
                testing::AllOf(testing::HasSubstr("version " + std::to_string(kProtocolVersion)),
                               testing::EndsWith("not " + std::to_string(protocol))));
  }
}

TEST(Versions, APeerThatIsRefusedForItsVersionKeepsDiallingUntilItIsAdmitted) {
  zmq::context_t context;
  zmq::socket_t scheduler(context, zmq::socket_type::router);
  scheduler.set(zmq::sockopt::rcvtimeo, 20000);
  scheduler.set(zmq::sockopt::linger, 0);
  scheduler.bind("tcp://127.0.0.1:0");
  std::promise<void> admitted;
  std::once_flag first_epoch;
  const Connection peer(
      {.endpoint = scheduler.get(zmq::sockopt::last_endpoint), .fingerprint = "model", .timeout_ms = 300},
      {.on_up = [&](Epoch) { std::call_once(first_epoch, [&] { admitted.set_value(); }); },
       .on_message = [](const Message&) {},
       .on_down = [](const std::string&) {},
       .on_refused = [](const std::string& reason) { ADD_FAILURE() << reason; }});
  const auto answer_hello = [&](const Frame& answer) {
    zmq::message_t route;
    zmq::message_t bytes;
    ASSERT_TRUE(scheduler.recv(route) && scheduler.recv(bytes));
    EXPECT_EQ(std::get<Hello>(decode<Frame>(bytes.to_string_view()).body).protocol, kProtocolVersion);
    scheduler.send(route, zmq::send_flags::sndmore);
    scheduler.send(zmq::message_t(encode(answer)), zmq::send_flags::none);
  };
  answer_hello({.body = Refusal{"another version", kProtocolVersion + 1}});
  // On a slow machine the peer may give up on a greeting before its answer comes.
  const std::future<void> up = admitted.get_future();
  do {
    ASSERT_NO_FATAL_FAILURE(answer_hello({.epoch = Epoch{1}, .body = Heartbeat{}}));
  } while (up.wait_for(std::chrono::seconds(5)) == std::future_status::timeout);
}

}  // namespace
}  // namespace lorafleet::messages
