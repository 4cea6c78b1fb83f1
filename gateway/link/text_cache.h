// The served model as one adapter changes it, for adapters with a vocabulary, a tokenizer or a template of
// their own. Their files come from the scheduler, and one owner's adapters with equal files share an entry.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <variant>

#include "base/lru.h"
#include "base/threads/fair_queue.h"
#include "gateway/link/relay_thread.h"

namespace lorafleet::gateway {

// But for stop(), it is used on the relay's thread.
class TextCache {
 public:
  using Model = std::shared_ptr<const ServedModel>;
  using Result = std::variant<Model, ApiError>;

  TextCache(Model base, RelayThread& link);

  // Calls `done` once, at once if nothing must be fetched.
  void get(Relay& relay, const ResolvedAdapters& adapters, std::function<void(const Result&)> done);
  void stop() { parser_.stop(); }

 private:
  using Key = std::tuple<std::string, std::string, int>;  // The owner, the files' digest, and the vocabulary.

  struct Fetch {
    messages::AdapterVersion version;
    std::vector<std::string> files = {""};  // The last is incomplete, or is past the end of the version's.
    int breaks = 0;                         // Of the link.
    std::vector<std::function<void(const Result&)>> waiters;
  };

  void read_next(Relay& relay, const Key& key);
  void parse(const Key& key);
  void finish(Relay& relay, const Key& key, const Result& result, uint64_t bytes = 0);

  Model base_;
  RelayThread& link_;
  std::map<Key, Fetch> fetches_;
  std::map<std::string, std::deque<Key>> lines_;  // By owner. Only the first is being fetched.
  Lru<Key, Model> cached_;
  // Reading a tokenizer can take a second, which tokens must not wait for.
  FairQueue parser_{{.threads = 2, .low_priority = true}};
};

}  // namespace lorafleet::gateway
