// Admission, the growth of running requests, and preemption.
#include "scheduler/batcher/admitter.h"

#include <algorithm>
#include <numeric>

#include "scheduler/batcher/row_budget.h"
#include "scheduler/batcher/snapshots.h"
#include "scheduler/batcher/task.h"

namespace lorafleet::scheduler {
namespace {

// Bounds the work of one admission pass, however long the queue is.
constexpr int kMostPassedOver = 64;
// The number of waiting requests, from the first in line, whose adapters are prefetched.
constexpr int kMostPrefetched = 32;
// Admission keeps spare pages for the running requests, or the new request would be preempted at once.
constexpr int kRequestsPerSparePage = 4;
// A throttled lane leaves 1/kHeadroom of the slots and pages free for others, because a preemption takes a
// step or two to free them.
constexpr int kHeadroom = 16;
// A busy lane starts no adapter load while this many are under way. The worker loads in order, so another
// lane's adapter would wait for all of them.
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

Admitter::Admitter(Capacity capacity, BatcherPolicy policy)
    : capacity_(std::move(capacity)),
      policy_(policy),
      pool_(capacity_.replica.pages, capacity_.tiles_per_page, capacity_.split()),
      fair_share_(capacity_.replica.max_rows),
      free_slots_(capacity_.replica.max_slots) {
  std::iota(free_slots_.rbegin(), free_slots_.rend(), 0);
}

Waiter& Admitter::enqueue(Lane& lane, const Place& place, Request request, Time since) {
  // With the prefix cache off, only the choices of one prompt share pages.
  const std::string salt = policy_.prefix_cache
                               ? request.submit.cache_salt
                               : std::to_string(static_cast<uint64_t>(request.submit.first_of_prompt));
  PrefixKeys keys({.adapters = request.submit.adapters,
                   .merged = merged_,
                   .tenant = request.submit.tenant,
                   .salt = salt,
                   .long_rope = capacity_.needs_long_rope(request.length()),
                   .adapters_from = request.submit.adapters_from,
                   .images = request.submit.images},
                  capacity_.replica.page_tokens);
  return lane.waiting.emplace(place, Waiter{std::move(request), since, std::move(keys)}).first->second;
}

void Admitter::review(Time now) {
  wants_leases_back_ = false;
  fair_share_.review(now);
  grow_leases(now);
  admit(now);
}

// ---- Running requests

void Admitter::grow_leases(Time now) {
  for (Lane* lane : fair_share_.in_order()) {
    for (auto running = lane->running.begin(); running != lane->running.end();) {
      Admission& admission = running->second;
      if (must_start_over(admission)) {
        const auto outgrown = running++;
        if (admission.unconfirmed == 0) requeue(*lane, outgrown, now);
        continue;
      }
      const int positions = positions_wanted(admission.request, admission.unconfirmed);
      for (int group = 0; group < capacity_.groups(); ++group) {
        PageTable& table = admission.reservation.tables[group];
        while (table.end() < wanted_end(table, group, positions) && find_room(admission, now)) {
          table.pages.push_back(pool_.take_kv_page());
          ++lane->pages;
        }
      }
      ++running;
    }
  }
}

// A group with a window takes a long prompt's pages only as it frees earlier ones.
int Admitter::wanted_end(const PageTable& table, int group, int positions) const {
  return std::min(capacity_.pages_for(positions), table.first + capacity_.most_pages(group));
}

// Preempts until `asker` can have a page. Returns false if it must wait for one.
bool Admitter::find_room(const Admission& asker, Time now) {
  while (pool_.room() == 0) {
    // Either pages are about to be freed, or the asker is itself next to be preempted. It keeps its pages
    // while it waits, unless another request needs them.
    if (!given_up_.empty() || claim_leases()) return false;
    Lane& lane = fair_share_.greediest();
    if (&lane.running.rbegin()->second == &asker) return false;
    preempt(lane, now);
  }
  return true;
}

int Admitter::runnable_rows(const Admission& admission) const {
  const auto placed = [this](messages::ResidentId id) { return pool_.placed(id); };
  if (admission.awaits_images() || must_start_over(admission) ||
      !std::ranges::all_of(admission.reservation.residents, placed))
    return 0;
  // A slot is opened again only once no step uses it.
  if (!admission.opened &&
      (admission.mask_found != admission.sat_out || admission.reservation.last_step > last_ended_step_))
    return 0;
  int rows = admission.open_rows();
  for (const PageTable& table : admission.reservation.tables)
    rows = std::min(rows, table.end() * capacity_.replica.page_tokens - admission.scheduled);
  return rows;
}

int Admitter::reserve_draft(Lane& lane, Admission& admission, int rows) {
  Reservation& reservation = admission.reservation;
  if (capacity_.long_rope_above > 0 && !admission.long_rope)
    rows = std::min(rows, capacity_.long_rope_above - admission.scheduled);
  // The running requests' own next pages come first.
  const int wanted = capacity_.kv_pages(capacity_.pages_for(rows));
  if (!reservation.snapshots.empty() || pool_.room() < wanted + running() * capacity_.groups()) return 0;
  const int held = reservation.size();
  for (int group = 0; group < capacity_.groups(); ++group) {
    PageTable& table = reservation.tables[group];
    while (table.end() < wanted_end(table, group, admission.scheduled + rows))
      table.pages.push_back(pool_.take_kv_page());
    rows = std::min(rows, table.end() * capacity_.replica.page_tokens - admission.scheduled);
  }
  while (reservation.backup.size() < reservation.state.size())
    reservation.backup.push_back(pool_.take_kv_page());
  lane.pages += reservation.size() - held;
  return rows;
}

// LongRoPE rotates all of a sequence by other frequencies once it passes a length, so its KV must be redone.
bool Admitter::outgrew_short_rope(const Admission& admission) const {
  return !admission.long_rope &&
         capacity_.needs_long_rope(admission.request.length() + admission.unconfirmed);
}

// A state cannot be taken back to before the void draws.
bool Admitter::must_start_over(const Admission& admission) const {
  const bool has_sat_out = admission.sat_out != 0 && admission.mask_found == admission.sat_out;
  return outgrew_short_rope(admission) || (capacity_.state_pages > 0 && has_sat_out);
}

void Admitter::on_step_ended(uint64_t step) {
  last_ended_step_ = step;
  release_ended_leases();
}

// Full pages go to the prefix cache, and a group with a window lets go of those that no later row reads.
void Admitter::on_computed(Lane& lane, Admission& admission, int positions) {
  publish_snapshots(admission, positions, capacity_, pool_);
  shared_prompts_.on_computed(admission, positions, pool_);
  shared_contexts_.on_computed(admission, positions);
  if (Reservation& reservation = admission.reservation;
      !reservation.backup.empty() && !admission.must_restore && reservation.backup_step <= last_ended_step_) {
    lane.pages -= std::ssize(reservation.backup);
    pool_.release(std::exchange(reservation.backup, {}), {});
  }
  const Request& request = admission.request;
  const int full_pages = std::min(positions, request.length()) / capacity_.replica.page_tokens;
  for (int group = 0; group < capacity_.groups(); ++group) {
    PageTable& table = admission.reservation.tables[group];
    for (int index = admission.pages_offered; uses_cache(request) && index < full_pages; ++index)
      pool_.publish_prefix(admission.keys.of_page(index, group, request.submit.tokens),
                           table.pages[index - table.first]);
    const int passed = capacity_.first_page_read(group, positions) - table.first;
    if (passed == 0) continue;
    pool_.release(std::span(table.pages).first(passed), {});
    table.pages.erase(table.pages.begin(), table.pages.begin() + passed);
    table.first += passed;
    lane.pages -= passed;
  }
  admission.pages_offered = std::max(admission.pages_offered, full_pages);
}

// Opening its slot again undoes what the void draws left there.
void Admitter::sit_out(Admission& admission) {
  admission.sat_out = std::exchange(admission.incarnation, ++incarnations_);
  admission.scheduled = admission.request.length() - 1;
  admission.unconfirmed = 0;
  admission.opened = false;
  for (PageTable& table : admission.reservation.tables) table.sent = table.first;
}

Request Admitter::give_up(Lane& lane, Lane::Running::iterator running) {
  shared_prompts_.on_left(running->second);
  shared_contexts_.on_left(running->second);
  if (running->second.encoding != messages::EncodingId{})
    ended_encodings_.push_back(running->second.encoding);
  auto node = lane.running.extract(running);
  lane.pages -= node.mapped().reservation.size();
  given_up_.push_back(std::move(node.mapped().reservation));
  release_ended_leases();
  return std::move(node.mapped().request);
}

void Admitter::release_ended_leases() {
  std::erase_if(given_up_, [this](const Reservation& reservation) {
    if (reservation.last_step > last_ended_step_) return false;
    pool_.release(reservation.copied_pages, {});
    pool_.release(reservation.state, {});
    pool_.release(reservation.backup, {});
    for (const Snapshot& snapshot : reservation.snapshots) pool_.release(snapshot.pages, {});
    pool_.release(pages_of(reservation.tables), reservation.residents);
    free_slots_.push_back(reservation.slot);
    return true;
  });
}

// ---- Waiting requests

void Admitter::admit(Time now) {
  std::vector<Cursor> cursors;
  for (Lane* lane : fair_share_.in_order()) {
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
    const bool is_passed_over = attempt == Attempt::kNoRoom || attempt == Attempt::kLoaderIsBusy;
    if (is_passed_over && ++passed_over == kMostPassedOver) return;
    interactive_waits = interactive_waits || (!admitted && !lane.background);
    if (cursor->next == lane.waiting.end() || attempt == Attempt::kHeldBack ||
        (!admitted && free_slots_.empty()))
      cursors.erase(cursor);
  }
}

Admitter::Attempt Admitter::try_to_admit(Lane& lane, Lane::Waiting::iterator place, Time now) {
  Waiter& waiter = place->second;
  const Request& request = waiter.request;
  if (shared_prompts_.must_wait(request)) return Attempt::kAwaitsPrompt;
  const bool throttled = lane.throttled && !lane.running.empty() && (lane.background || !waiter.interrupted);
  if (throttled && would_queue_up(lane, request)) return Attempt::kHeldBack;
  if (pool_.copies() >= kMostLoads && std::ssize(lane.running) >= kMostLoads && needs_load(request))
    return Attempt::kLoaderIsBusy;
  if (free_slots_.empty() && fair_share_.in_order().size() == 1) return Attempt::kNoRoom;

  const bool leaves_room = throttled && lane.owed_rows == 0;
  const int spare_slots = leaves_room ? std::max(1, capacity_.replica.max_slots / kHeadroom) : 0;
  const int spare_pages = leaves_room ? capacity_.replica.pages / kHeadroom : 0;
  while (true) {
    PrefixMatch cached = cached_prefix_of(waiter);
    if (shared_contexts_.must_wait(request, waiter.keys, cached.tables.front().end()))
      return Attempt::kAwaitsPrompt;
    int lacking_slots = 1 + spare_slots - static_cast<int>(free_slots_.size());
    int lacking_pages = pages_to_add(request, cached) + spare_pages + running() / kRequestsPerSparePage -
                        pool_.room_beside(request, cached.pages());
    if (lacking_slots <= 0 && lacking_pages <= 0) {
      std::vector<int> copied;
      if (capacity_.state_pages == 0)
        copied = shared_prompts_.last_pages_for(request, waiter.keys, cached.tables, pool_);
      if (lacking_pages + std::ssize(copied) > 0) copied.clear();  // There is no room to pin them.
      auto node = lane.waiting.extract(place);
      start(lane, node.key(), std::move(node.mapped()), std::move(cached), std::move(copied), now);
      return Attempt::kAdmitted;
    }
    // A line of a job takes training's pages only if no line could run without them.
    const bool outranks_training = !leaves_room && (!lane.background || running() == 0);
    if (lacking_pages > 0 && outranks_training && claim_leases()) return Attempt::kRoomIsComing;
    Lane* victim = victim_for(lane, waiter, now);
    if (victim == nullptr) return leaves_room ? Attempt::kHeldBack : Attempt::kNoRoom;
    for (const Reservation& reservation : given_up_) {
      --lacking_slots;
      lacking_pages -= reservation.size();
    }
    if (lacking_slots <= 0 && lacking_pages <= 0) return Attempt::kRoomIsComing;
    preempt(*victim, now);
    waiter.since =
        std::min(waiter.since, now - policy_.overdue);  // So that the victim cannot take its room back.
  }
}

// Whether the request's prompt or adapters would wait behind others, and another lane's then behind them.
bool Admitter::would_queue_up(const Lane& lane, const Request& request) const {
  return lane.prompt_rows >= short_step_rows(capacity_.replica.max_rows) + lane.owed_rows ||
         (pool_.copies() > 0 && needs_load(request));
}

bool Admitter::needs_load(const Request& request) const {
  return !std::ranges::all_of(request.submit.adapters,
                              [this](const auto& choice) { return pool_.holds(choice.digest); });
}

// A line of a job gives way to any interactive request. Another tenant's request does if that tenant is not
// behind with its tokens, and would still hold more of the replica after the exchange.
Lane* Admitter::victim_for(const Lane& asker, const Waiter& waiter, Time now) const {
  const auto holding = [this](const Lane& lane, int more_slots, int more_pages) {
    return std::max(1.0 * (std::ssize(lane.running) + more_slots) / capacity_.replica.max_slots,
                    1.0 * (lane.pages + more_pages) / capacity_.replica.pages) /
           lane.share;
  };
  const Request& request = waiter.request;
  const double wanted = holding(
      asker, 1, capacity_.kv_pages(capacity_.pages_for(request.length())) + capacity_.adapter_pages(request));
  // Finishing requests balance two backlogged lanes without a preemption, so wait for that first.
  const bool may_claim = !asker.backlogged || overdue(waiter, now);
  const double least_lead = (asker.backlogged ? 1 : -1) * fair_share_.credit_of(asker);

  Lane* victim = nullptr;
  std::pair<bool, double> greatest;
  for (Lane* lane : fair_share_.in_order()) {
    if (lane == &asker || lane->running.empty()) continue;
    const double kept = holding(*lane, -1, -lane->running.rbegin()->second.reservation.size());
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
PrefixMatch Admitter::cached_prefix_of(Waiter& waiter) const {
  const Request& request = waiter.request;
  const int first_needed = request.pools() ? request.first_pooled() : request.next_position() - 1;
  const int most = uses_cache(request) ? first_needed / capacity_.replica.page_tokens : 0;
  PrefixMatch cached = match_prefix(pool_, capacity_, waiter.keys, request.submit.tokens, most);
  // The whole pool may be too small for a state and its copy.
  const int alone =
      capacity_.kv_pages(capacity_.pages_for(request.length())) + capacity_.adapter_pages(request);
  if (!cached.state.empty() && alone + capacity_.state_pages > capacity_.replica.pages)
    return match_prefix(pool_, capacity_, waiter.keys, request.submit.tokens, 0);
  return cached;
}

int Admitter::pages_to_add(const Request& request, const PrefixMatch& cached) const {
  int pages = capacity_.state_pages;
  for (int group = 0; group < capacity_.groups(); ++group)
    pages +=
        wanted_end(cached.tables[group], group, positions_wanted(request, 0)) - cached.tables[group].end();
  return pages;
}

void Admitter::start(Lane& lane, const Place& place, Waiter waiter, PrefixMatch cached,
                     std::vector<int> last_pages, Time now) {
  Request& request = waiter.request;
  const int hits = cached.tables.front().end();
  const int hit_tokens = last_pages.empty() ? hits * capacity_.replica.page_tokens : request.length() - 1;
  if (!request.first_admission) {
    const int64_t queued_us = (now - request.arrival) / std::chrono::microseconds(1);
    request.first_admission = {.cached_tokens = std::min(hit_tokens, request.submit.prompt_length),
                               .queued_us = static_cast<int>(std::min<int64_t>(queued_us, INT32_MAX))};
    if (policy_.prefix_cache) prefix_hit_tokens_ += request.first_admission->cached_tokens;
  }
  stage_changes_.push_back({request.ticket, Stage::kRunning});
  Admission admission{.request = std::move(request),
                      .incarnation = ++incarnations_,
                      .scheduled = hit_tokens,
                      .keys = std::move(waiter.keys),
                      .pages_offered = hits};
  admission.long_rope = outgrew_short_rope(admission);
  Reservation& reservation = admission.reservation;
  reservation.slot = free_slots_.back();
  free_slots_.pop_back();
  // Pin the cached prefix first, or making room for the rest could evict it.
  pool_.pin_prefix(cached.pages());
  pool_.pin_prefix(last_pages);
  reservation.copied_pages = std::move(cached.state.empty() ? last_pages : cached.state);
  reservation.residents = pool_.pin_adapters(admission.request);
  reservation.adapter_pages = capacity_.adapter_pages(admission.request);
  reservation.tables = std::move(cached.tables);
  for (int group = 0; group < capacity_.groups(); ++group) {
    PageTable& table = reservation.tables[group];
    const int end = wanted_end(table, group, positions_wanted(admission.request, 0));
    while (table.end() < end) table.pages.push_back(pool_.take_kv_page());
  }
  reservation.state.resize(capacity_.state_pages);
  for (int& page : reservation.state) page = pool_.take_kv_page();
  if (capacity_.state_pages > 0 && uses_cache(admission.request))
    plan_snapshots(admission, cached.kv_end, capacity_, pool_, running() / kRequestsPerSparePage);
  lane.pages += reservation.size();
  if (admission.open_rows() > 1) lane.prompt_rows += admission.open_rows();
  shared_prompts_.on_admitted(admission);
  if (policy_.prefix_cache) shared_contexts_.on_admitted(admission);
  lane.running.emplace(place, std::move(admission));
}

void Admitter::preempt(Lane& lane, Time now) {
  ++preemptions_;
  requeue(lane, std::prev(lane.running.end()), now);
}

// Resume-from-tokens: the request keeps its confirmed tokens and its place in line, and nothing else.
void Admitter::requeue(Lane& lane, Lane::Running::iterator running, Time now) {
  const Place place = running->first;
  Request request = give_up(lane, running);
  stage_changes_.push_back({request.ticket, Stage::kWaiting});
  // It counts as overdue at once, so that a newer request does not take the pages that it freed.
  enqueue(lane, place, std::move(request), now - policy_.overdue);
}

void Admitter::prefetch(std::vector<messages::Message>& to_worker, std::vector<Touch>& touches) {
  int seen = 0;
  for (Lane* lane : fair_share_.in_order()) {
    for (auto& [place, waiter] : lane->waiting) {
      if (++seen > kMostPrefetched) return;
      if (std::exchange(waiter.prefetched, true)) continue;
      for (const messages::AdapterChoice& choice : waiter.request.submit.adapters) {
        if (pool_.holds(choice.digest)) continue;
        to_worker.emplace_back(messages::PrefetchAdapter{choice.digest});
        touches.push_back({waiter.request.ticket, true});
      }
    }
  }
}

void Admitter::order_images(std::vector<messages::Message>& to_worker) {
  for (const messages::EncodingId id : std::exchange(ended_encodings_, {}))
    to_worker.emplace_back(messages::DropImages{id});
  const auto placed = [this](messages::ResidentId id) { return pool_.placed(id); };
  for (Lane* lane : fair_share_.in_order()) {
    for (auto& [place, admission] : lane->running) {
      const std::vector<messages::ResidentId>& residents = admission.reservation.residents;
      if (!admission.awaits_images() || admission.encoding != messages::EncodingId{} ||
          !std::ranges::all_of(residents, placed))
        continue;
      const messages::Submit& submit = admission.request.submit;
      admission.encoding = messages::EncodingId{admission.incarnation};
      messages::EncodeImages order{.id = admission.encoding,
                                   .scope = submit.tenant + " " + submit.cache_salt};
      for (const messages::Image& image : submit.images)
        order.images.push_back(image.spans.back().end() > admission.scheduled ? image : messages::Image{});
      for (size_t i = 0; i < residents.size(); ++i)
        order.adapters.push_back({residents[i], submit.adapters[i].strength});
      to_worker.emplace_back(std::move(order));
    }
  }
}

void Admitter::describe(messages::ReplicaStatus& status) const {
  status.running = running();
  status.preemptions = preemptions_;
  status.prefix_hit_tokens = prefix_hit_tokens_;
  pool_.describe(status);
}

}  // namespace lorafleet::scheduler
