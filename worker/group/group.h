// The nodes of one replica, once they have met. Node 0 leads: it alone is linked to each of the others.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>

#include "worker/group/channel.h"
#include "worker/group/rendezvous.h"
#include "worker/shutdown.h"

namespace lorafleet::worker {

// Losing any node ends this worker, and the other nodes are told when this worker ends.
class Group {
 public:
  using Receiver = std::function<void(int node, messages::Epoch, messages::Message)>;

  Group(Meeting meeting, const config::WorkerSettings& settings, Shutdown& shutdown);

  int nodes() const { return nodes_; }
  bool leads() const { return node_rank_ == 0; }
  const std::string& address() const { return address_; }

  // Each node gives some bytes, and gets those of all, in their order. Throws if the worker ends meanwhile.
  std::vector<std::string> exchange(const std::string& own);

  // Node 0 sends to all the others, and they to node 0. From any thread; never blocks.
  void send(messages::Epoch epoch, const messages::Message& message);
  // Messages are kept while there is no receiver. It is called in order, and must not block.
  void set_receiver(Receiver receiver);

  // This worker is stopping too, so that another's shutting down is no failure.
  void expect_shutdown() { leaving_ = true; }

 private:
  struct Letter {
    int node = 0;
    messages::Epoch epoch = {};
    messages::Message message;
  };

  int node_of(int peer) const { return leads() ? peer + 1 : 0; }
  void on_message(int peer, messages::Epoch epoch, messages::Message message);
  void on_lost(int peer, const std::string& reason);
  std::string take_exchanged(int peer);

  std::string name_;
  int nodes_;
  int node_rank_;
  std::string address_;
  Shutdown& shutdown_;
  std::atomic<bool> leaving_ = false;
  std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::vector<std::deque<std::string>> exchanged_;  // By peer.
  std::vector<Letter> kept_;
  Receiver receiver_;
  std::unique_ptr<Channel> channel_;
  Shutdown::Callback goodbye_;
};

}  // namespace lorafleet::worker
