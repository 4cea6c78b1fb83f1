// Page accounting and eviction.
#include "scheduler/memory/pool.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "messages/cache_key.h"

namespace lorafleet::scheduler {

using messages::ResidentId;

Pool::Pool(int pages, int tiles_per_page, model::Split split)
    : total_pages_(pages), tiles_per_page_(tiles_per_page), split_(split), free_(pages) {
  std::iota(free_.rbegin(), free_.rend(), 0);
}

int Pool::room_beside(const Request& request, std::span<const int> cached) const {
  const std::vector<messages::AdapterChoice>& choices = request.submit.adapters;
  int left = room();
  for (const int page : cached) left -= static_cast<int>(prefixes_.idle(page));
  for (size_t i = 0; i < choices.size(); ++i) {
    const auto first = std::ranges::find(choices, choices[i].digest, &messages::AdapterChoice::digest);
    if (&*first != &choices[i]) continue;
    const auto found = by_digest_.find(choices[i].digest);
    const bool pinned = found != by_digest_.end() && residents_.at(found->second).pins > 0;
    if (!pinned) left -= request.adapter_sizes[i].pages(tiles_per_page_, split_);
  }
  return left;
}

int Pool::take_page() {
  while (free_.empty()) {
    const std::optional<uint64_t> prefix_time = prefixes_.oldest_time();
    if (prefix_time && (idle_.empty() || *prefix_time <= residents_.at(idle_.front()).released)) {
      return prefixes_.evict_oldest();
    }
    invariant(!idle_.empty(), "a page is taken only when there is room");
    const ResidentId oldest = idle_.front();
    leave_idle(residents_.at(oldest));
    evict(oldest);
  }
  const int page = free_.back();
  free_.pop_back();
  return page;
}

int Pool::take_kv_page() {
  ++kv_pages_;
  return take_page();
}

void Pool::pin_prefix(std::span<const int> cached) {
  for (const int page : cached) {
    kv_pages_ += static_cast<int>(prefixes_.idle(page));
    prefixes_.acquire(page);
  }
}

std::vector<ResidentId> Pool::pin_adapters(const Request& request) {
  const std::vector<messages::AdapterChoice>& choices = request.submit.adapters;
  std::vector<ResidentId> ids(choices.size());
  // Pin the resident adapters first, or making room for one adapter of a stack could evict another.
  for (size_t i = 0; i < choices.size(); ++i) {
    const auto found = by_digest_.find(choices[i].digest);
    if (found == by_digest_.end()) continue;
    ids[i] = found->second;
    pin(residents_.at(ids[i]));
  }
  for (size_t i = 0; i < choices.size(); ++i) {
    if (ids[i] != ResidentId{}) continue;
    const std::string& digest = choices[i].digest;
    if (!by_digest_.contains(digest)) {
      std::vector<int> pages(request.adapter_sizes[i].pages(tiles_per_page_, split_));
      for (int& page : pages) page = take_page();
      adapter_pages_ += static_cast<int>(pages.size());
      ++copies_;
      const ResidentId id{++loads_};
      orders_.emplace_back(messages::PlaceAdapter{.resident = id, .digest = digest, .pages = pages});
      residents_.emplace(id, Resident{.digest = digest, .pages = std::move(pages)});
      by_digest_.emplace(digest, id);
    }
    ids[i] = by_digest_.at(digest);
    pin(residents_.at(ids[i]));
  }
  return ids;
}

void Pool::release(std::span<const int> kv_pages, std::span<const ResidentId> pins) {
  ++clock_;
  // From the end, so that a prefix loses its last page first.
  for (auto page = kv_pages.rbegin(); page != kv_pages.rend(); ++page) {
    const bool cached = prefixes_.release(*page, clock_);
    if (!cached) free_.push_back(*page);
    if (!cached || prefixes_.idle(*page)) --kv_pages_;
  }
  for (const ResidentId id : pins) unpin(id);
}

// Of the places that evict the fewest pages, it takes the highest, since other pages are taken from below.
std::optional<int> Pool::lease(int pages) {
  if (pages > room()) return std::nullopt;
  const int64_t in_use = int64_t{total_pages_} + 1;
  std::vector<int64_t> costs(total_pages_, in_use);
  for (const int page : free_) costs[page] = 0;
  for (const int page : prefixes_.idle_list()) costs[page] = 1;
  for (const ResidentId id : idle_) {
    for (const int page : residents_.at(id).pages) costs[page] = 1;
  }
  std::optional<int> first;
  int64_t least = in_use;
  int64_t cost = 0;
  for (int page = total_pages_ - 1; page >= 0; --page) {
    cost += costs[page] - (page + pages < total_pages_ ? costs[page + pages] : 0);
    if (page + pages <= total_pages_ && cost < least) std::tie(first, least) = std::pair(page, cost);
  }
  if (!first) return std::nullopt;
  const auto is_taken = [&](int page) { return page >= *first && page < *first + pages; };
  for (const int page : std::list(prefixes_.idle_list())) {
    if (is_taken(page)) prefixes_.evict(page);
  }
  for (const ResidentId id : std::list(idle_)) {
    if (std::ranges::none_of(residents_.at(id).pages, is_taken)) continue;
    leave_idle(residents_.at(id));
    evict(id);
  }
  std::erase_if(free_, is_taken);
  leased_pages_ += pages;
  return first;
}

void Pool::end_lease(int first, int pages) {
  const auto returned = free_.insert(free_.begin(), pages, 0);
  std::iota(returned, returned + pages, first);
  leased_pages_ -= pages;
}

void Pool::on_placed(const messages::AdapterPlaced& reply) {
  const auto found = residents_.find(reply.resident);
  if (found == residents_.end() || found->second.state != State::kCopying) return;
  Resident& resident = found->second;
  --copies_;
  resident.state = reply.error.empty() ? State::kPlaced : State::kFailed;
  if (resident.state == State::kFailed) {
    by_digest_.erase(resident.digest);
  } else {
    residences_.push_back({resident.digest, true});
  }
  unpin(reply.resident);
}

void Pool::retire(const std::string& digest) {
  for (auto next = by_digest_.lower_bound(digest);
       next != by_digest_.end() && next->first.starts_with(digest);) {
    const auto [key, id] = *next++;
    if (messages::digest_in(key) != digest) continue;
    Resident& resident = residents_.at(id);
    resident.retired = true;
    if (resident.pins > 0) continue;
    leave_idle(resident);
    evict(id);
  }
}

void Pool::pin(Resident& resident) {
  if (resident.pins++ == 0) leave_idle(resident);
  resident.retired = false;
}

void Pool::unpin(ResidentId id) {
  Resident& resident = residents_.at(id);
  if (--resident.pins > 0) return;
  if (resident.retired || resident.state == State::kFailed) {
    evict(id);
  } else {
    resident.released = clock_;
    resident.idle_place = idle_.insert(idle_.end(), id);
    idle_pages_ += static_cast<int>(resident.pages.size());
  }
}

void Pool::leave_idle(const Resident& resident) {
  idle_.erase(resident.idle_place);
  idle_pages_ -= static_cast<int>(resident.pages.size());
}

void Pool::evict(ResidentId id) {
  const Resident resident = std::move(residents_.extract(id).mapped());
  free_.insert(free_.end(), resident.pages.rbegin(), resident.pages.rend());
  adapter_pages_ -= static_cast<int>(resident.pages.size());
  if (resident.state == State::kFailed) return;
  by_digest_.erase(resident.digest);
  orders_.emplace_back(messages::EvictAdapter{id});
  residences_.push_back({resident.digest, false});
  ++evictions_;
}

void Pool::describe(messages::ReplicaStatus& status) const {
  status.total_pages = total_pages_;
  status.cached_pages = prefixes_.idle_pages();
  status.free_pages = static_cast<int>(free_.size()) + status.cached_pages;
  status.pinned_pages = total_pages_ - room() - leased_pages_;
  status.kv_pages = kv_pages_;
  status.adapter_pages = adapter_pages_ + leased_pages_;
  status.resident_adapters = static_cast<int>(by_digest_.size());
  status.adapter_loads = loads_;
  status.adapter_evictions = evictions_;
  invariant(status.free_pages + kv_pages_ + status.adapter_pages == total_pages_, "pages add up to the pool");
}

}  // namespace lorafleet::scheduler
