// Fetches adapters' files from the scheduler by digest, on a link of their own.
#pragma once

#include <condition_variable>
#include <mutex>
#include <optional>
#include <stop_token>

#include "messages/link/connection.h"
#include "worker/adapters/content.h"

namespace lorafleet::worker {

class Fetcher {
 public:
  explicit Fetcher(messages::ConnectionSetup setup);

  // Blocks, and carries on across epochs of its link. Returns nothing if stopped. Throws InputError if the
  // scheduler lacks the content, or if what arrives has another digest. One call at a time.
  std::optional<Content> fetch(const std::string& digest, const std::stop_token& stop);
  bool linked() const;  // From any thread.

 private:
  std::optional<messages::Chunk> fetch_chunk(const messages::FetchChunk& wanted, const std::stop_token& stop);
  messages::ConnectionEvents events();
  void set_epoch(std::optional<messages::Epoch> epoch);

  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  std::optional<messages::Epoch> epoch_;
  std::optional<messages::Chunk> chunk_;  // The last to arrive.
  messages::Connection connection_;
};

}  // namespace lorafleet::worker
