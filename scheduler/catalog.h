// The router's view of the store: names, the size of each adapter, and who still holds it.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "messages/requests.h"
#include "scheduler/request.h"

namespace lorafleet::scheduler {

struct StoredContent {
  std::string digest;
  AdapterSize size;
};

// What the store has committed: all that it holds when it opens, and then the effect of each call.
struct StoreChange {
  std::vector<StoredContent> content;
  messages::CatalogChange names;
};

// Names and live requests hold content. Content that nothing holds is kept for kGrace, because a gateway may
// have resolved a name to it a moment ago, or may resume a request that a restarted scheduler knows nothing
// of.
class Catalog {
 public:
  static constexpr std::chrono::minutes kGrace{5};

  void apply(const StoreChange& change, Time now);
  messages::CatalogChange snapshot() const;

  std::optional<AdapterSize> size_of(const std::string& digest) const;
  // Of NAME or NAME@VERSION, if a request could name it.
  std::optional<std::string> digest_of(const std::string& name) const;
  // Of the adapters that have names; nothing without any.
  std::optional<AdapterSize> mean_size() const;

  void hold(const std::string& digest);
  void release(const std::string& digest, Time now);

  // The digests that have lost their last holder since the last call.
  std::vector<std::string> take_retired() { return std::exchange(retired_, {}); }
  // Forgets and returns the digests whose grace has run out.
  std::vector<std::string> take_expired(Time now);

 private:
  struct Content {
    AdapterSize size;
    int holders = 0;
    Time released;
  };

  void remove_name(const std::string& name, Time now);

  std::map<std::string, messages::CatalogEntry> names_;
  std::unordered_map<std::string, Content> content_;
  std::vector<std::string> retired_;
};

}  // namespace lorafleet::scheduler
