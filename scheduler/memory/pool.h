// One replica's pages: which are free, which hold KV, and which adapters lie in the rest.
#pragma once

#include <list>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "messages/frame.h"
#include "scheduler/memory/prefix_cache.h"
#include "scheduler/report.h"
#include "scheduler/request.h"

namespace lorafleet::scheduler {

// Adapters and cached prefixes stay until their pages are wanted, or an adapter until it is retired. What a
// request pins is never evicted, and neither is an adapter that the worker is still copying in.
class Pool {
 public:
  Pool(int pages, int tiles_per_page, model::Split split = {});

  // How many KV pages could be taken now, after pinning the request's adapters and these cached pages.
  // Negative if they do not fit.
  int room_beside(const Request& request, std::span<const int> cached) const;
  int room() const { return static_cast<int>(free_.size()) + idle_pages_ + prefixes_.idle_pages(); }

  std::optional<int> find_prefix(const std::string& key) const { return prefixes_.find(key); }
  void pin_prefix(std::span<const int> cached);
  // No step writes to the page any more.
  void publish_prefix(const std::string& key, int page) { prefixes_.publish(key, page); }

  // These evict what was used longest ago if they must. The room must be there.
  int take_kv_page();
  std::vector<messages::ResidentId> pin_adapters(const Request& request);

  void release(std::span<const int> kv_pages, std::span<const messages::ResidentId> pins);

  // Takes neighbouring pages for training, and returns the first; or nothing if requests hold too many.
  std::optional<int> lease(int pages);
  void end_lease(int first, int pages);
  int leased_pages() const { return leased_pages_; }

  bool holds(const std::string& digest) const { return by_digest_.contains(digest); }
  int copies() const { return copies_; }  // Ordered, and not yet answered.
  bool placed(messages::ResidentId id) const { return residents_.at(id).state == State::kPlaced; }
  void on_placed(const messages::AdapterPlaced& reply);
  // Nothing names the adapter any more: every tenant's copy is freed as soon as it is unpinned.
  void retire(const std::string& digest);

  // The PlaceAdapter and EvictAdapter messages since the last call, in order.
  std::vector<messages::Message> take_orders() { return std::exchange(orders_, {}); }
  std::vector<ResidenceChange> take_residences() { return std::exchange(residences_, {}); }
  void describe(messages::ReplicaStatus& status) const;

 private:
  enum class State : uint8_t { kCopying, kPlaced, kFailed };

  struct Resident {
    std::string digest;
    std::vector<int> pages;
    State state = State::kCopying;
    int pins = 1;  // The copy holds the first.
    bool retired = false;
    uint64_t released = 0;                                 // On `clock_`.
    std::list<messages::ResidentId>::iterator idle_place;  // With no pins.
  };

  int take_page();
  void pin(Resident& resident);
  void unpin(messages::ResidentId id);
  void leave_idle(const Resident& resident);
  void evict(messages::ResidentId id);

  int total_pages_;
  int tiles_per_page_;
  model::Split split_;
  std::vector<int> free_;  // A stack, so that a lightly used pool touches little memory.
  PrefixCache prefixes_;
  uint64_t clock_ = 0;  // Counts releases.
  int kv_pages_ = 0;    // Without the idle ones of `prefixes_`.
  int adapter_pages_ = 0;
  int leased_pages_ = 0;
  int idle_pages_ = 0;
  int copies_ = 0;
  std::map<messages::ResidentId, Resident> residents_;
  std::map<std::string, messages::ResidentId> by_digest_;  // Without the failed ones.
  std::list<messages::ResidentId> idle_;                   // Unpinned longest ago first.
  uint64_t loads_ = 0;
  uint64_t evictions_ = 0;
  std::vector<messages::Message> orders_;
  std::vector<ResidenceChange> residences_;
};

}  // namespace lorafleet::scheduler
