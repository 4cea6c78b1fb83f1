// Admission, preemption and the confirmation of tokens.
#include "scheduler/batcher.h"

#include <algorithm>
#include <numeric>

#include "config/error.h"

namespace lorafleet::scheduler {
namespace {

// Bounds the work of one admission pass, however long the queue is.
constexpr int kMostPassedOver = 64;
// Admission leaves one page free for so many running requests, or the newcomer would be preempted at once.
constexpr int kRequestsPerSparePage = 4;

}  // namespace

Batcher::Batcher(Capacity capacity, BatcherPolicy policy)
    : capacity_(std::move(capacity)),
      policy_(policy),
      pool_(capacity_.replica.pages, capacity_.tiles_per_page),
      free_slots_(capacity_.replica.max_slots),
      status_{.id = capacity_.replica.name,
              .state = "ready",
              .device = capacity_.replica.device,
              .dtype = std::string(name_of(capacity_.replica.dtype)),
              .page_tokens = capacity_.replica.page_tokens} {
  std::iota(free_slots_.rbegin(), free_slots_.rend(), 0);
}

void Batcher::add(Request request, Time now) {
  request.submit.max_tokens = capacity_.max_tokens_for(request);
  const Place place{request.submit.priority, !request.submit.resumed, request.ticket};
  places_.emplace(request.ticket, place);
  waiting_.emplace(place, Waiter{std::move(request), now});
}

void Batcher::cancel(Ticket ticket) {
  const auto place = places_.find(ticket);
  if (place == places_.end()) return;
  if (waiting_.erase(place->second) > 0) {
    places_.erase(place);
  } else {
    remove(running_.find(place->second));
  }
}

void Batcher::on_result(messages::StepResult result) {
  if (in_flight_.empty() || result.number != in_flight_.front().number) return;
  const std::vector<Ticket> tickets = std::move(in_flight_.front().tickets);
  in_flight_.pop_front();
  last_ended_step_ = result.number;
  invariant(result.runs.size() == tickets.size(), "a result has one entry a run");
  for (size_t i = 0; i < tickets.size(); ++i) {
    // A request that has stopped, or was cancelled or preempted since, leaves a surplus token here.
    const auto place = places_.find(tickets[i]);
    const auto running = place == places_.end() ? running_.end() : running_.find(place->second);
    if (running == running_.end() || running->second.incarnation != result.runs[i].incarnation) continue;
    if (!result.runs[i].tokens.empty()) confirm(running, std::move(result.runs[i].tokens));
  }
  release_ended_leases();
}

void Batcher::confirm(Running::iterator running, std::vector<model::ScoredToken> tokens) {
  Admission& admission = running->second;
  Request& request = admission.request;
  if (std::ranges::count(tokens, model::kNoToken, &model::ScoredToken::token) > 0) {
    const bool adapted = !request.submit.adapters.empty();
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
  report_.progress.push_back(
      {request.ticket,
       {.id = request.submit.id, .position = position, .tokens = std::move(tokens), .finish = finish}});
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
  Actions actions;
  while (send_step(actions.to_worker, now)) {
  }
  status_.running = static_cast<int>(running_.size());
  status_.waiting = static_cast<int>(waiting_.size());
  pool_.describe(status_);
  actions.report = std::exchange(report_, {});
  actions.report.status = status_;
  return actions;
}

bool Batcher::send_step(std::vector<messages::Message>& to_worker, Time now) {
  // Admission does not wait for a free place in the pipeline, so that adapters are copied while steps run.
  if (grow_leases(now)) admit(now);
  std::ranges::move(pool_.take_orders(), std::back_inserter(to_worker));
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
  in_flight_.push_back({++status_.steps, std::move(built.tickets)});
  to_worker.emplace_back(std::move(built.step));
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
  return capacity_.long_rope_above > 0 && !admission.long_rope &&
         admission.request.length() + admission.unconfirmed > capacity_.long_rope_above;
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
    if (pool_.room_beside(request) >= capacity_.pages_for(prompt_rows) + spare) {
      auto node = waiting_.extract(waiter++);
      start(node.key(), std::move(node.mapped().request));
    } else if (now - waiter->second.since >= policy_.overdue || ++passed_over == kMostPassedOver) {
      return;
    } else {
      ++waiter;
    }
  }
}

void Batcher::start(const Place& place, Request request) {
  report_.stages.push_back({request.ticket, Stage::kRunning});
  Admission admission{.request = std::move(request), .incarnation = ++incarnations_};
  admission.long_rope = outgrew_short_rope(admission);
  Lease& lease = admission.lease;
  lease.slot = free_slots_.back();
  free_slots_.pop_back();
  lease.residents = pool_.pin_adapters(admission.request);
  lease.pages.resize(capacity_.pages_for(admission.open_rows()));
  for (int& page : lease.pages) page = pool_.take_kv_page();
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
  waiting_.emplace(node.key(), Waiter{std::move(node.mapped().request), now - policy_.overdue});
  draining_.push_back(std::move(node.mapped().lease));
  release_ended_leases();
}

void Batcher::remove(Running::iterator running) {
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
