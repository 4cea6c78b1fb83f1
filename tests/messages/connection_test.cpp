// A connection and a listener, over loopback.
#include "messages/link/connection.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <condition_variable>
#include <deque>
#include <fstream>
#include <mutex>
#include <optional>

#include "base/error.h"
#include "messages/link/keys.h"
#include "messages/link/listener.h"

namespace lorafleet::messages {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::ThrowsMessage;

template <class T>
class Arrivals {
 public:
  void push(T value) {
    const std::scoped_lock lock(mutex_);
    values_.push_back(std::move(value));
    arrived_.notify_all();
  }

  T next() {
    std::unique_lock lock(mutex_);
    if (!arrived_.wait_for(lock, std::chrono::seconds(20), [this] { return !values_.empty(); })) {
      throw std::runtime_error("nothing arrived");
    }
    T value = std::move(values_.front());
    values_.pop_front();
    return value;
  }

 private:
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<T> values_;
};

struct End {
  Arrivals<Epoch> ups;
  Arrivals<Message> messages;
  Arrivals<std::string> downs;
  Arrivals<std::string> refusals;
};

struct Listening : End {
  Listening(const std::string& endpoint, Epoch first, const fs::path& keys = {})
      : listener({endpoint, "model", 10000, keys}) {
    listener.start(first, {[this](const Peer& peer) { ups.push(peer.on_loopback ? peer.epoch : Epoch{}); },
                           [this](const Peer&, Message message) { messages.push(std::move(message)); },
                           [this](const Peer&, const std::string& reason) { downs.push(reason); }});
  }
  Listener listener;
};

struct Dialling : End {
  explicit Dialling(const std::string& endpoint, const std::string& fingerprint = "model",
                    const fs::path& keys = {})
      : connection({endpoint, PeerKind::kGateway, fingerprint, 10000, keys},
                   {[this](Epoch epoch) { ups.push(epoch); },
                    [this](Message message) { messages.push(std::move(message)); },
                    [this](const std::string& reason) { downs.push(reason); },
                    [this](const std::string& reason) { refusals.push(reason); }}) {}
  Connection connection;
};

constexpr const char* kAnyPort = "tcp://127.0.0.1:0";

Message numbered(uint64_t number) { return Cancel{RequestId{number}}; }

TEST(Connection, MessagesArriveOnceAndInOrderBothWays) {
  Listening scheduler(kAnyPort, Epoch{40});
  Dialling peer(scheduler.listener.endpoint());
  ASSERT_EQ(peer.ups.next(), Epoch{40});
  ASSERT_EQ(scheduler.ups.next(), Epoch{40});
  for (uint64_t i = 0; i < 5000; ++i) {
    peer.connection.send(Epoch{40}, numbered(i));
    scheduler.listener.send(Epoch{40}, numbered(i));
  }
  for (uint64_t i = 0; i < 5000; ++i) {
    ASSERT_TRUE(scheduler.messages.next() == numbered(i));
    ASSERT_TRUE(peer.messages.next() == numbered(i));
  }
}

TEST(Connection, ARestartedSchedulerGivesANewEpochAndOldMessagesAreDropped) {
  std::optional<Listening> scheduler(std::in_place, kAnyPort, Epoch{1});
  const std::string endpoint = scheduler->listener.endpoint();
  Dialling peer(endpoint);
  ASSERT_EQ(peer.ups.next(), Epoch{1});
  scheduler.reset();
  peer.downs.next();
  scheduler.emplace(endpoint, Epoch{100});
  ASSERT_EQ(peer.ups.next(), Epoch{100});
  peer.connection.send(Epoch{1}, numbered(1));
  peer.connection.send(Epoch{100}, numbered(2));
  EXPECT_TRUE(scheduler->messages.next() == numbered(2));
}

TEST(Connection, TheSchedulerHearsOfAPeerThatLeaves) {
  Listening scheduler(kAnyPort, Epoch{1});
  Dialling(scheduler.listener.endpoint()).ups.next();
  EXPECT_EQ(scheduler.downs.next(), "it shut down");
}

TEST(Connection, TheSchedulerHearsWhyAPeerGaveUp) {
  Listening scheduler(kAnyPort, Epoch{1});
  Dialling peer(scheduler.listener.endpoint());
  peer.ups.next();
  peer.connection.abandon("a rank froze");
  EXPECT_EQ(scheduler.downs.next(), "a rank froze");
}

TEST(Connection, AnotherModelIsRefused) {
  const Listening scheduler(kAnyPort, Epoch{1});
  Dialling peer(scheduler.listener.endpoint(), "other");
  EXPECT_THAT(peer.refusals.next(), HasSubstr("another model"));
}

TEST(Connection, ATakenPortAndAMalformedAddressAreNamed) {
  const Listening scheduler(kAnyPort, Epoch{1});
  EXPECT_THAT([&] { Listening(scheduler.listener.endpoint(), Epoch{1}); },
              ThrowsMessage<InputError>(HasSubstr("already in use")));
  for (const char* endpoint : {"127.0.0.1:1", "tcp://127.0.0.1", "tcp://:1", "tcp://127.0.0.1:99999", ""}) {
    EXPECT_THAT([&] { const Dialling peer(endpoint); },
                ThrowsMessage<InputError>(HasSubstr("tcp://HOST:PORT")));
  }
}

struct Keys : testing::Test {
  Keys() {
    write_link_keys(ours);
    write_link_keys(theirs);
  }
  ~Keys() override { fs::remove_all(root); }

  const fs::path root = fs::temp_directory_path() / ("lorafleet-keys-" + std::to_string(getpid()));
  const fs::path ours = root / "ours";
  const fs::path theirs = root / "theirs";
};

TEST_F(Keys, EachEndNeedsOnlyItsOwnSecret) {
  fs::rename(ours / "scheduler.secret", theirs / "scheduler.secret");
  fs::rename(ours / "peer.public", theirs / "peer.public");
  Listening scheduler(kAnyPort, Epoch{1}, theirs);
  Dialling peer(scheduler.listener.endpoint(), "model", ours);
  peer.connection.send(peer.ups.next(), numbered(7));
  EXPECT_EQ(scheduler.ups.next(), Epoch{1});
  EXPECT_TRUE(scheduler.messages.next() == numbered(7));
}

TEST_F(Keys, AreNeverOverwrittenAndSecretsArePrivate) {
  const std::string before = read_peer_keys(ours).own_secret;
  EXPECT_THAT([&] { write_link_keys(ours); }, ThrowsMessage<InputError>(HasSubstr("exists")));
  EXPECT_EQ(read_peer_keys(ours).own_secret, before);
  EXPECT_EQ(fs::status(ours / "peer.secret").permissions(), fs::perms::owner_read | fs::perms::owner_write);
}

TEST_F(Keys, SurviveAnEditorButNotDamage) {
  const std::string secret = read_peer_keys(ours).own_secret;
  std::ofstream(ours / "peer.secret") << "\xEF\xBB\xBF" << secret << " \r\n\r\n";
  EXPECT_EQ(read_peer_keys(ours).own_secret, secret);
  std::ofstream(ours / "peer.secret") << secret.substr(1);
  EXPECT_THAT([&] { read_peer_keys(ours); },
              ThrowsMessage<InputError>(
                  testing::AllOf(HasSubstr("peer.secret"), testing::Not(HasSubstr(secret.substr(1))))));
}

}  // namespace
}  // namespace lorafleet::messages
