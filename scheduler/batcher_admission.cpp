// Who gets the replica's slots and pages, and who loses them.
#include <algorithm>

#include "scheduler/batcher.h"

namespace lorafleet::scheduler {
namespace {

// Bounds the work of one admission pass, however long the queue is.
constexpr int kMostPassedOver = 64;
// Adapters are prefetched for so many waiting requests, from the first in line.
constexpr int kMostPrefetched = 32;
// Admission leaves one page free for so many running requests, or the newcomer would be preempted at once.
constexpr int kRequestsPerSparePage = 4;
// A restrained lane leaves one in so many slots and pages free, as a preemption frees them only a step or two
// later.
constexpr int kHeadroom = 16;
// A busy lane adds no load to so many, because a worker fetches in order and another lane's would wait for
// all.
constexpr int kMostLoads = 8;

// A lane's place in one admission pass.
struct Cursor {
  Lane* lane = nullptr;
  Lane::Waiting::iterator next;

  // Admitted prompts count already, or one lane would take all the room before its rows were served.
  auto rank() const {
    return std::tuple(lane->background, !next->second.interrupted,
                      lane->served + lane->prompt_rows / lane->share);
  }
};

}  // namespace

// Gives each running request the page for its next row, if there is one to be had.
void Batcher::grow_leases(Time now) {
  for (Lane* lane : lanes_.in_order()) {
    for (auto running = lane->running.begin(); running != lane->running.end();) {
      Admission& admission = running->second;
      if (outgrew_short_rope(admission)) {
        const auto outgrown = running++;
        if (admission.unconfirmed == 0) requeue(*lane, outgrown, now);
        continue;
      }
      if (!has_pages(admission) && find_room(admission, now)) {
        admission.lease.pages.push_back(pool_.take_kv_page());
        ++lane->pages;
      }
      ++running;
    }
  }
}

// Preempts until `asker` can have a page. Returns false if it must wait for one.
bool Batcher::find_room(const Admission& asker, Time now) {
  while (pool_.room() == 0) {
    // Pages are on their way back, or the asker is the one who should give way. It keeps its own while it
    // waits: another request takes them if it needs to.
    if (!given_up_.empty()) return false;
    Lane& lane = lanes_.greediest();
    if (&lane.running.rbegin()->second == &asker) return false;
    preempt(lane, now);
  }
  return true;
}

void Batcher::admit(Time now) {
  std::vector<Cursor> cursors;
  for (Lane* lane : lanes_.in_order()) {
    if (!lane->waiting.empty()) cursors.push_back({lane, lane->waiting.begin()});
  }
  int passed_over = 0;
  bool interactive_waits = false;
  while (!cursors.empty()) {
    const auto cursor = std::ranges::min_element(cursors, {}, &Cursor::rank);
    Lane& lane = *cursor->lane;
    if (lane.background && interactive_waits) return;
    const auto waiter = cursor->next++;
    const Attempt attempt = try_to_admit(lane, waiter, now);
    if (attempt == Attempt::kRoomIsComing) return;
    if (attempt == Attempt::kNoRoom && overdue(waiter->second, now)) return;
    const bool admitted = attempt == Attempt::kAdmitted;
    if (!admitted && attempt != Attempt::kHeldBack && ++passed_over == kMostPassedOver) return;
    interactive_waits = interactive_waits || (!admitted && !lane.background);
    if (cursor->next == lane.waiting.end() || attempt == Attempt::kHeldBack ||
        (!admitted && free_slots_.empty()))
      cursors.erase(cursor);
  }
}

Batcher::Attempt Batcher::try_to_admit(Lane& lane, Lane::Waiting::iterator place, Time now) {
  Waiter& waiter = place->second;
  const Request& request = waiter.request;
  const bool restrained =
      lane.restrained && !lane.running.empty() && (lane.background || !waiter.interrupted);
  if (restrained && would_queue_up(lane, request)) return Attempt::kHeldBack;
  if (pool_.copies() >= kMostLoads && std::ssize(lane.running) >= kMostLoads && needs_load(request))
    return Attempt::kLoaderIsBusy;
  if (free_slots_.empty() && lanes_.in_order().size() == 1) return Attempt::kNoRoom;

  const bool leaves_room = restrained && lane.owed_rows == 0;
  const int spare_slots = leaves_room ? std::max(1, capacity_.replica.max_slots / kHeadroom) : 0;
  const int spare_pages = leaves_room ? capacity_.replica.pages / kHeadroom : 0;
  const int pages = capacity_.pages_for(request.length() - static_cast<int>(request.submit.max_tokens == 0));
  while (true) {
    std::vector<int> cached = cached_pages_of(waiter);
    int lacking_slots = 1 + spare_slots - static_cast<int>(free_slots_.size());
    int lacking_pages = pages - static_cast<int>(cached.size()) + spare_pages +
                        running() / kRequestsPerSparePage - pool_.room_beside(request, cached);
    if (lacking_slots <= 0 && lacking_pages <= 0) {
      auto node = lane.waiting.extract(place);
      start(lane, node.key(), std::move(node.mapped()), std::move(cached), now);
      return Attempt::kAdmitted;
    }
    Lane* victim = victim_for(lane, waiter, now);
    if (victim == nullptr) return leaves_room ? Attempt::kHeldBack : Attempt::kNoRoom;
    for (const Lease& lease : given_up_) {
      --lacking_slots;
      lacking_pages -= lease.size();
    }
    if (lacking_slots <= 0 && lacking_pages <= 0) return Attempt::kRoomIsComing;
    preempt(*victim, now);
    waiter.since =
        std::min(waiter.since, now - policy_.overdue);  // So that the victim cannot take its room back.
  }
}

// Whether the request's prompt or adapters would wait behind others, and another lane's then behind them.
bool Batcher::would_queue_up(const Lane& lane, const Request& request) const {
  return lane.prompt_rows >= short_step_rows() + lane.owed_rows ||
         (pool_.copies() > 0 && needs_load(request));
}

bool Batcher::needs_load(const Request& request) const {
  return !std::ranges::all_of(request.submit.adapters,
                              [this](const auto& choice) { return pool_.holds(choice.digest); });
}

// A line of a job gives way to any interactive request. Another tenant's request does if that tenant is not
// behind with its tokens, and would still hold more of the replica after the exchange.
Lane* Batcher::victim_for(const Lane& asker, const Waiter& waiter, Time now) const {
  const auto holding = [this](const Lane& lane, int more_slots, int more_pages) {
    return std::max(1.0 * (std::ssize(lane.running) + more_slots) / capacity_.replica.max_slots,
                    1.0 * (lane.pages + more_pages) / capacity_.replica.pages) /
           lane.share;
  };
  const Request& request = waiter.request;
  const double wanted =
      holding(asker, 1, capacity_.pages_for(request.length()) + capacity_.adapter_pages(request));
  // Requests that end even out two backlogs at no cost, so they get the time to.
  const bool may_claim = !asker.backlogged || overdue(waiter, now);
  const double least_lead = (asker.backlogged ? 1 : -1) * lanes_.credit_of(asker);

  Lane* victim = nullptr;
  std::pair<bool, double> greatest;
  for (Lane* lane : lanes_.in_order()) {
    if (lane == &asker || lane->running.empty()) continue;
    const double kept = holding(*lane, -1, -lane->running.rbegin()->second.lease.size());
    const bool yields = lane->background != asker.background
                            ? lane->background
                            : may_claim && lane->served - asker.served >= least_lead && kept >= wanted;
    if (!yields || (victim != nullptr && std::pair(lane->background, kept) <= greatest)) continue;
    victim = lane;
    greatest = {lane->background, kept};
  }
  return victim;
}

// A row that goes through the head must be computed, so the pages end before the first such row.
std::vector<int> Batcher::cached_pages_of(Waiter& waiter) const {
  const Request& request = waiter.request;
  const int most = policy_.prefix_cache ? (request.next_position() - 1) / capacity_.replica.page_tokens : 0;
  std::vector<int> pages;
  for (int index = 0; index < most; ++index) {
    const std::optional<int> page = pool_.find_prefix(waiter.keys.of_page(index, request.submit.tokens));
    if (!page) break;
    pages.push_back(*page);
  }
  return pages;
}

void Batcher::start(Lane& lane, const Place& place, Waiter waiter, std::vector<int> cached, Time now) {
  Request& request = waiter.request;
  const int hits = static_cast<int>(cached.size());
  const int hit_tokens = hits * capacity_.replica.page_tokens;
  if (!request.first_admission) {
    const int64_t queued_us = (now - request.arrival) / std::chrono::microseconds(1);
    request.first_admission = {.cached_tokens = std::min(hit_tokens, request.submit.prompt_length),
                               .queued_us = static_cast<int>(std::min<int64_t>(queued_us, INT32_MAX))};
    status_.prefix_hit_tokens += request.first_admission->cached_tokens;
  }
  report_.stages.push_back({request.ticket, Stage::kRunning});
  Admission admission{.request = std::move(request),
                      .incarnation = ++incarnations_,
                      .scheduled = hit_tokens,
                      .keys = std::move(waiter.keys),
                      .pages_offered = hits};
  admission.long_rope = outgrew_short_rope(admission);
  Lease& lease = admission.lease;
  lease.slot = free_slots_.back();
  free_slots_.pop_back();
  pool_.pin_prefix(cached);  // First, or making room for the rest could evict it.
  lease.residents = pool_.pin_adapters(admission.request);
  lease.adapter_pages = capacity_.adapter_pages(admission.request);
  lease.pages = std::move(cached);
  while (!has_pages(admission)) lease.pages.push_back(pool_.take_kv_page());
  lane.pages += lease.size();
  if (admission.open_rows() > 1) lane.prompt_rows += admission.open_rows();
  lane.running.emplace(place, std::move(admission));
}

void Batcher::preempt(Lane& lane, Time now) {
  ++status_.preemptions;
  requeue(lane, std::prev(lane.running.end()), now);
}

// Resume-from-tokens: the request keeps its confirmed tokens and its place in line, and nothing else.
void Batcher::requeue(Lane& lane, Lane::Running::iterator running, Time now) {
  const Place place = running->first;
  Request request = give_up(lane, running);
  report_.stages.push_back({request.ticket, Stage::kWaiting});
  // Overdue from the start, so that its pages do not go to a newcomer.
  enqueue(lane, place, std::move(request), now - policy_.overdue);
}

void Batcher::prefetch() {
  int seen = 0;
  for (Lane* lane : lanes_.in_order()) {
    for (auto& [place, waiter] : lane->waiting) {
      if (++seen > kMostPrefetched) return;
      if (std::exchange(waiter.prefetched, true)) continue;
      for (const messages::AdapterChoice& choice : waiter.request.submit.adapters) {
        if (pool_.holds(choice.digest)) continue;
        to_worker_.emplace_back(messages::PrefetchAdapter{choice.digest});
        report_.touches.push_back({waiter.request.ticket, true});
      }
    }
  }
}

}  // namespace lorafleet::scheduler
