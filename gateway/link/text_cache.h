// The served model as one adapter changes it, for adapters with a vocabulary, a tokenizer or a template of
// their own. Their files come from the scheduler, and adapters with equal files share one entry.
#pragma once

#include <map>
#include <memory>
#include <variant>

#include "base/lru.h"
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
  using Key = std::pair<std::string, int>;  // The files' digest, and the vocabulary.

  struct Fetch {
    messages::AdapterVersion version;
    std::vector<std::string> files = {""};  // The last is incomplete, or is past the end of the version's.
    int breaks = 0;                         // Of the link.
    std::vector<std::function<void(const Result&)>> waiters;
  };

  void read_next(Relay& relay, const Key& key);
  void parse(const Key& key);
  void finish(const Key& key, const Result& result, uint64_t bytes = 0);

  Model base_;
  RelayThread& link_;
  std::map<Key, Fetch> fetches_;
  Lru<Key, Model> cached_;
  TaskQueue parser_;  // Reading a tokenizer can take a second, which tokens must not wait for.
};

}  // namespace lorafleet::gateway
