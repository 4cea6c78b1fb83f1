// The router's view of the store: names, the size of each adapter, and who still holds it.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "messages/catalog.h"
#include "scheduler/request.h"

namespace lorafleet::scheduler {

struct StoredContent {
  std::string digest;
  AdapterSize size;
  bool servable = true;
};

// What the store has committed: all that it holds when it opens, and then the effect of each call.
struct StoreChange {
  std::vector<StoredContent> content;
  messages::CatalogChange names;
  std::map<std::string, std::string> facts;  // Only when it opens.
};

// Versions and live requests keep content. Content that nothing keeps stays for kGrace, because a gateway may
// have resolved a name to it a moment ago, or may resume a request that a restarted scheduler knows nothing
// of. Only snapshot() takes time in proportion to the catalog.
class AdapterRefs {
 public:
  static constexpr std::chrono::minutes kGrace{5};

  using Pinned = std::function<bool(const std::string& digest)>;  // Whether a job needs the content.

  void apply(const StoreChange& change, Time now);
  messages::CatalogChange snapshot() const;

  std::optional<AdapterSize> size_of(const std::string& digest) const;
  // Of NAME's active version or of NAME@VERSION, if that is a shared adapter that a request could name.
  std::optional<std::string> digest_of(const std::string& name) const;
  // Of the active and canary versions; nothing without any.
  std::optional<AdapterSize> mean_size() const;

  void hold(const std::string& digest);
  void release(const std::string& digest, Time now);

  // The digests that should leave the pools: idle, and deleted or no longer what any bare name runs. An old
  // version that requests then ask for by number stays like any other adapter.
  std::vector<std::string> take_retired() { return std::exchange(retired_, {}); }
  // Forgets and returns the digests whose grace has run out, except the pinned ones.
  std::vector<std::string> take_expired(Time now, const Pinned& pinned = {});

 private:
  struct Content {
    std::optional<AdapterSize> size;  // Nothing if it cannot be served.
    int versions = 0;
    int serving = 0;  // Those of them that a bare name runs.
    int holders = 0;
    bool retire_when_idle = false;
  };

  // Counts an entry's versions in (1) or out (-1).
  void count(const messages::CatalogEntry& entry, int sign, Time now);
  void remove_name(const messages::TenantName& name, Time now);
  void count_serving(const AdapterSize& size, int64_t versions);
  void settle(const std::string& digest, Content& content, Time now);

  std::map<messages::TenantName, messages::CatalogEntry> names_;
  std::unordered_map<std::string, Content> content_;
  std::unordered_map<std::string, Time> unused_since_;
  std::vector<std::string> retired_;
  int64_t serving_versions_ = 0;
  int64_t serving_tiles_ = 0;
  std::map<model::Split, int64_t> serving_split_tiles_;
};

}  // namespace lorafleet::scheduler
