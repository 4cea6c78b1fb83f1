// Full pages of KV that later requests may read instead of computing them.
#pragma once

#include <list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "messages/requests.gen.h"

namespace lorafleet::scheduler {

// All that KV depends on besides the tokens, and whose it is. It has digests and never names, so nothing that
// happens to a name can make a page stale.
struct PrefixScope {
  std::span<const messages::AdapterChoice> adapters;
  std::span<const messages::AdapterChoice> merged;  // Into the replica's weights.
  std::string_view tenant;
  std::string_view salt;
  bool long_rope = false;
  int adapters_from = 0;
  std::span<const messages::Image> images;
};

// One sequence's keys. A page's key is SHA-256 over the key before it and its own tokens.
class PrefixKeys {
 public:
  PrefixKeys() = default;
  PrefixKeys(const PrefixScope& scope, int page_tokens);

  // `tokens` fill the page, and begin as in every earlier call.
  std::string of_page(int index, int cache_group, std::span<const model::Token> tokens);
  // Of the page that holds the last token of `prompt`. That may be unfilled, and then it can only be copied.
  std::string of_last_page(int cache_group, std::span<const model::Token> prompt);

 private:
  std::string key_after(const std::string& before, int position, std::span<const model::Token> tokens) const;

  int page_tokens_ = 0;
  std::multimap<int, std::string> marks_;  // What else KV depends on from a position on.
  std::vector<std::string> chain_;         // The scope's, then one a page.
};

// A page here is read-only. It has readers, or else it is idle and may be taken for something else.
class PrefixCache {
 public:
  std::optional<int> find(const std::string& key) const;
  bool idle(int page) const { return entries_.at(page).readers == 0; }
  int idle_pages() const { return static_cast<int>(idle_.size()); }

  // The caller stays its one reader. Does nothing if the key or the page is here already.
  void publish(const std::string& key, int page);
  void acquire(int page);
  // Returns false if the page was never published. `time` only orders uses.
  bool release(int page, uint64_t time);

  // Of the page that has been idle longest, if there is one.
  std::optional<uint64_t> oldest_time() const;
  int evict_oldest();
  void evict(int page);  // An idle one.
  const std::list<int>& idle_list() const { return idle_; }

 private:
  struct Entry {
    std::string key;
    int readers = 1;
    uint64_t released = 0;
    std::list<int>::iterator idle_place;
  };

  std::unordered_map<int, Entry> entries_;
  std::unordered_map<std::string_view, int> pages_;  // The keys lie in `entries_`.
  std::list<int> idle_;
};

}  // namespace lorafleet::scheduler
