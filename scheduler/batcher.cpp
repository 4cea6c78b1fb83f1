// Admission, preemption and the confirmation of tokens.
#include "scheduler/batcher.h"

#include <algorithm>
#include <numeric>

#include "config/error.h"
#include "model/constraint_failure.h"

namespace lorafleet::scheduler {
namespace {

// Bounds the work of one admission pass, however long the queue is.
constexpr int kMostPassedOver = 64;
// Adapters are prefetched for so many waiting requests, from the first in line.
constexpr int kMostPrefetched = 32;
// Admission leaves one page free for so many running requests, or the newcomer would be preempted at once.
constexpr int kRequestsPerSparePage = 4;
constexpr Ticket kProbe{};

}  // namespace

Batcher::Batcher(Capacity capacity, BatcherPolicy policy)
    : capacity_(std::move(capacity)),
      policy_(policy),
      pool_(capacity_.replica.pages, capacity_.tiles_per_page, capacity_.split()),
      free_slots_(capacity_.replica.max_slots),
      status_{.id = capacity_.replica.name,
              .state = "ready",
              .device = capacity_.replica.device,
              .dtype = std::string(name_of(capacity_.replica.dtype)),
              .page_tokens = capacity_.replica.page_tokens,
              .tp = capacity_.replica.tp,
              .max_running = capacity_.replica.max_slots} {
  std::iota(free_slots_.rbegin(), free_slots_.rend(), 0);
}

void Batcher::take(Order order, Time now) {
  if (auto* request = std::get_if<Request>(&order)) {
    add(std::move(*request), now);
  } else if (const auto* withdraw = std::get_if<Withdraw>(&order)) {
    cancel(withdraw->ticket);
  } else if (const auto* retired = std::get_if<Retire>(&order)) {
    retire(retired->digest);
  } else if (const auto* drain = std::get_if<Drain>(&order)) {
    drain_order_ = *drain;
  } else if (auto* merging = std::get_if<messages::MergeAdapters>(&order)) {
    merge(std::move(*merging));
  } else if (auto* hot = std::get_if<messages::PrefetchAdapter>(&order); !pool_.holds(hot->digest)) {
    to_worker_.emplace_back(std::move(*hot));
  }
}

void Batcher::receive(messages::Message message, Time now) {
  if (auto* result = std::get_if<messages::StepResult>(&message)) {
    on_result(std::move(*result));
  } else if (const auto* placed = std::get_if<messages::AdapterPlaced>(&message)) {
    on_placed(*placed);
  } else if (const auto* prepared = std::get_if<messages::ConstraintPrepared>(&message)) {
    on_prepared(*prepared, now);
  } else if (auto* merged = std::get_if<messages::AdaptersMerged>(&message)) {
    on_merged(std::move(*merged));
  } else if (std::holds_alternative<messages::Leave>(message)) {
    report_.leaving = true;
  }
}

void Batcher::add(Request request, Time now) {
  request.submit.max_tokens = capacity_.max_tokens_for(request);
  if (request.implicated)
    return lobby_.hold(std::move(request), std::max(status_.steps, last_ended_step_ + 1));
  join_line(std::move(request), now);
}

void Batcher::join_line(Request request, Time now) {
  if (Lobby::must_prepare(request)) {
    report_.touched.push_back(request.ticket);
    to_worker_.emplace_back(lobby_.prepare(std::move(request)));
    return;
  }
  const Place place{request.submit.priority, !request.submit.resumed, request.arrival, request.ticket};
  places_.emplace(request.ticket, place);
  enqueue(place, std::move(request), now);
}

void Batcher::on_prepared(const messages::ConstraintPrepared& reply, Time now) {
  std::optional<Request> request = lobby_.take_prepared(reply.id);
  if (!request) return;
  if (reply.error.empty()) return join_line(std::move(*request), now);
  report_.failures.push_back(
      {request->ticket, {request->submit.id, 400, "cannot compile the constraint: " + reply.error}});
  drop_constraint(*request);
}

void Batcher::drop_constraint(const Request& request) {
  if (request.constraint != messages::ConstraintId{})
    to_worker_.emplace_back(messages::DropConstraint{request.constraint});
}

// An idle worker shows that it is sound by computing one row of the base.
void Batcher::probe(Time now) {
  if (!lobby_.awaits_step() || !in_flight_.empty() || places_.contains(kProbe)) return;
  join_line({.ticket = kProbe,
             .submit = {.tokens = {0}, .prompt_length = 1, .max_tokens = 1, .resumed = true},
             .arrival = now},
            now);
  send_step(now);
}

void Batcher::end_drain() {
  if (!drain_order_ || (!drain_order_->undo && !in_flight_.empty())) return;
  const Drain drain = *std::exchange(drain_order_, std::nullopt);
  if (drain.tell_worker) to_worker_.emplace_back(messages::SetDrained{!drain.undo});
  report_.drained = !drain.undo;
}

void Batcher::enqueue(const Place& place, Request request, Time since) {
  PrefixKeys keys({.adapters = request.submit.adapters,
                   .merged = merged_,
                   .tenant = request.submit.tenant,
                   .salt = request.submit.cache_salt,
                   .long_rope = capacity_.needs_long_rope(request.length())},
                  capacity_.replica.page_tokens);
  waiting_.emplace(place, Waiter{std::move(request), since, std::move(keys)});
}

void Batcher::merge(messages::MergeAdapters order) {
  cancel(kProbe);
  invariant(places_.empty() && lobby_.size() == 0, "weights change only under no request");
  merged_ = order.adapters;
  merge_order_ = std::move(order);
}

void Batcher::on_merged(messages::AdaptersMerged reply) {
  if (!reply.error.empty()) merged_.clear();
  report_.merged = std::move(reply);
}

void Batcher::cancel(Ticket ticket) {
  if (const std::optional<Request> request = lobby_.take(ticket)) return drop_constraint(*request);
  const auto place = places_.find(ticket);
  if (place == places_.end()) return;
  if (const auto waiter = waiting_.extract(place->second)) {
    drop_constraint(waiter.mapped().request);
    places_.erase(place);
  } else {
    remove(running_.find(place->second));
  }
}

void Batcher::on_result(messages::StepResult result) {
  if (in_flight_.empty() || result.number != in_flight_.front().number) return;
  const std::vector<StepBuilder::Scheduled> runs = std::move(in_flight_.front().runs);
  in_flight_.pop_front();
  last_ended_step_ = result.number;
  invariant(result.runs.size() == runs.size(), "a result has one entry a run");
  for (size_t i = 0; i < runs.size(); ++i) {
    // A request that has stopped, or was cancelled or preempted since, leaves a surplus token here.
    const auto place = places_.find(runs[i].ticket);
    const auto running = place == places_.end() ? running_.end() : running_.find(place->second);
    if (running == running_.end() || running->second.incarnation != result.runs[i].incarnation) continue;
    if (policy_.prefix_cache) publish_pages(running->second, runs[i].end);
    if (!result.runs[i].tokens.empty()) confirm(running, std::move(result.runs[i].tokens));
  }
  release_ended_leases();
}

// The steps that wrote the positions below `computed` have ended, and their tokens are confirmed.
void Batcher::publish_pages(Admission& admission, int computed) {
  const Request& request = admission.request;
  const int full_pages = std::min(computed, request.length()) / capacity_.replica.page_tokens;
  for (int& index = admission.pages_offered; index < full_pages; ++index) {
    pool_.publish_prefix(admission.keys.of_page(index, request.submit.tokens), admission.lease.pages[index]);
  }
}

void Batcher::confirm(Running::iterator running, std::vector<model::ScoredToken> tokens) {
  Admission& admission = running->second;
  Request& request = admission.request;
  for (const model::ScoredToken& scored : tokens) {
    const std::string_view failure = model::constraint_failure(scored.token);
    if (!failure.empty()) return fail(running, 400, std::string(failure));
  }
  if (std::ranges::count(tokens, model::kNoToken, &model::ScoredToken::token) > 0) {
    const bool adapted = !request.submit.adapters.empty() || !merged_.empty();
    fail(running, adapted ? 400 : 500,
         std::string("the logits are not finite: ") +
             (adapted ? "the adapter, at this strength," : "the model") + " overflows " + status_.dtype);
    return;
  }
  const int position = request.next_position();
  for (const model::ScoredToken& scored : tokens) {
    if (!request.scoring()) --admission.unconfirmed;
    request.confirm(scored.token);
  }
  const messages::Finish finish = request.finish();
  report_.progress.push_back({request.ticket,
                              {.id = request.submit.id,
                               .position = position,
                               .tokens = std::move(tokens),
                               .finish = finish,
                               .cached_tokens = request.first_admission->cached_tokens,
                               .queued_us = request.first_admission->queued_us}});
  if (finish != messages::Finish::kNone) remove(running);
}

void Batcher::on_placed(const messages::AdapterPlaced& reply) {
  pool_.on_placed(reply);
  if (reply.error.empty()) return;
  for (auto next = running_.begin(); next != running_.end();) {
    const auto running = next++;
    if (std::ranges::count(running->second.lease.residents, reply.resident) > 0) {
      fail(running, 400, "the adapter cannot be loaded: " + reply.error);
    }
  }
}

Batcher::Actions Batcher::advance(Time now) {
  for (Request& request : lobby_.release(last_ended_step_)) join_line(std::move(request), now);
  while (send_step(now)) {
  }
  probe(now);
  prefetch();
  if (merge_order_ && in_flight_.empty()) to_worker_.emplace_back(*std::exchange(merge_order_, {}));
  end_drain();
  status_.running = static_cast<int>(running_.size());
  status_.waiting = static_cast<int>(waiting_.size()) + lobby_.size();
  pool_.describe(status_);
  Actions actions{std::exchange(to_worker_, {}), std::exchange(report_, {})};
  actions.report.status = status_;
  actions.report.residences = pool_.take_residences();
  return actions;
}

bool Batcher::send_step(Time now) {
  // Admission does not wait for a free place in the pipeline, so that adapters are copied while steps run.
  if (grow_leases(now)) admit(now);
  std::ranges::move(pool_.take_orders(), std::back_inserter(to_worker_));
  if (std::ssize(in_flight_) >= policy_.steps_in_flight) return false;

  StepBuilder builder(status_.steps + 1, capacity_.replica);
  // Decodes first, so that a long prompt never holds up a stream.
  for (const bool decodes : {true, false}) {
    for (auto& [place, admission] : running_) {
      const bool in_this_step = admission.lease.last_step > status_.steps;
      if (!in_this_step && (admission.open_rows() == 1) == decodes && can_run(admission))
        builder.add(admission);
    }
  }
  if (builder.empty()) return false;

  status_.rows += builder.rows();
  StepBuilder::Built built = std::move(builder).build();
  status_.segments += built.step.segments.size();
  in_flight_.push_back({++status_.steps, std::move(built.runs)});
  to_worker_.emplace_back(std::move(built.step));
  return true;
}

bool Batcher::can_run(const Admission& admission) const {
  const Lease& lease = admission.lease;
  return admission.open_rows() > 0 && !outgrew_short_rope(admission) &&
         capacity_.pages_for(admission.scheduled + admission.open_rows()) <= std::ssize(lease.pages) &&
         std::ranges::all_of(lease.residents, [this](auto id) { return pool_.placed(id); });
}

// LongRoPE rotates all of a sequence by other frequencies once it passes a length, so its KV must be redone.
bool Batcher::outgrew_short_rope(const Admission& admission) const {
  return !admission.long_rope &&
         capacity_.needs_long_rope(admission.request.length() + admission.unconfirmed);
}

// Gives each running request the page for its next row. Returns whether all have theirs.
bool Batcher::grow_leases(Time now) {
  for (auto running = running_.begin(); running != running_.end();) {
    Admission& admission = running->second;
    if (outgrew_short_rope(admission)) {
      const auto outgrown = running++;
      if (admission.unconfirmed == 0) requeue(outgrown, now);
      continue;
    }
    if (capacity_.pages_for(admission.scheduled + admission.open_rows()) >
        std::ssize(admission.lease.pages)) {
      if (!find_room(running, now)) return false;
      admission.lease.pages.push_back(pool_.take_kv_page());
    }
    ++running;
  }
  return true;
}

// Preempts the youngest requests until `asker` can have a page. Returns false if it must wait for one.
bool Batcher::find_room(Running::iterator asker, Time now) {
  while (pool_.room() == 0) {
    const auto youngest = std::prev(running_.end());
    // Pages are on their way back, or the asker is the one who should give way. It keeps its own while it
    // waits: an older request takes them if it needs to.
    if (!draining_.empty() || youngest == asker) return false;
    ++status_.preemptions;
    requeue(youngest, now);
  }
  return true;
}

void Batcher::admit(Time now) {
  int passed_over = 0;
  for (auto waiter = waiting_.begin(); waiter != waiting_.end() && !free_slots_.empty();) {
    const Request& request = waiter->second.request;
    const int spare = static_cast<int>(running_.size()) / kRequestsPerSparePage;
    const int prompt_rows = request.length() - static_cast<int>(request.submit.max_tokens == 0);
    std::vector<int> cached = cached_pages_of(waiter->second);
    if (pool_.room_beside(request, cached) >= capacity_.pages_for(prompt_rows) - std::ssize(cached) + spare) {
      auto node = waiting_.extract(waiter++);
      start(node.key(), std::move(node.mapped()), std::move(cached), now);
    } else if (now - waiter->second.since >= policy_.overdue || ++passed_over == kMostPassedOver) {
      return;
    } else {
      ++waiter;
    }
  }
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

void Batcher::prefetch() {
  int seen = 0;
  for (auto& [place, waiter] : waiting_) {
    if (++seen > kMostPrefetched) break;
    if (std::exchange(waiter.prefetched, true)) continue;
    for (const messages::AdapterChoice& choice : waiter.request.submit.adapters) {
      if (pool_.holds(choice.digest)) continue;
      to_worker_.emplace_back(messages::PrefetchAdapter{choice.digest});
      report_.touched.push_back(waiter.request.ticket);
    }
  }
}

void Batcher::start(const Place& place, Waiter waiter, std::vector<int> cached, Time now) {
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
  lease.pages = std::move(cached);
  const int pages = capacity_.pages_for(hit_tokens + admission.open_rows());
  while (std::ssize(lease.pages) < pages) lease.pages.push_back(pool_.take_kv_page());
  running_.emplace(place, std::move(admission));
}

void Batcher::fail(Running::iterator running, int status, std::string message) {
  const Request& request = running->second.request;
  report_.failures.push_back({request.ticket, {request.submit.id, status, std::move(message)}});
  remove(running);
}

// Resume-from-tokens: the request keeps its confirmed tokens and its place in line, and nothing else.
void Batcher::requeue(Running::iterator running, Time now) {
  auto node = running_.extract(running);
  report_.stages.push_back({node.mapped().request.ticket, Stage::kWaiting});
  // Overdue from the start, so that its pages do not go to a newcomer.
  enqueue(node.key(), std::move(node.mapped().request), now - policy_.overdue);
  draining_.push_back(std::move(node.mapped().lease));
  release_ended_leases();
}

void Batcher::remove(Running::iterator running) {
  drop_constraint(running->second.request);
  places_.erase(running->second.request.ticket);
  draining_.push_back(std::move(running->second.lease));
  running_.erase(running);
  release_ended_leases();
}

void Batcher::release_ended_leases() {
  std::erase_if(draining_, [this](const Lease& lease) {
    if (lease.last_step > last_ended_step_) return false;
    pool_.release(lease.pages, lease.residents);
    free_slots_.push_back(lease.slot);
    return true;
  });
}

}  // namespace lorafleet::scheduler
