// How requests come to a replica and leave it, the steps in flight, and the confirmation of their tokens.
#include "scheduler/batcher/batcher.h"

#include <algorithm>

#include "base/error.h"
#include "model/constraint_failure.h"
#include "scheduler/batcher/row_budget.h"
#include "scheduler/batcher/speculation.h"

namespace lorafleet::scheduler {
namespace {

constexpr Ticket kProbe{};

}  // namespace

Batcher::Batcher(Capacity capacity, BatcherPolicy policy)
    : steps_in_flight_(policy.steps_in_flight),
      speculation_(policy.speculation),
      admitter_(std::move(capacity), policy) {
  const messages::Register& replica = admitter_.capacity().replica;
  takes_training_ = !replica.drained;
  status_ = {.id = replica.name,
             .state = "ready",
             .device = replica.device,
             .dtype = std::string(name_of(replica.dtype)),
             .page_tokens = replica.page_tokens,
             .tp = replica.tp,
             .max_running = replica.max_slots};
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
    takes_training_ = drain->undo;
  } else if (auto* training = std::get_if<TrainingOrder>(&order)) {
    training_.take(std::move(*training));
  } else if (auto* merging = std::get_if<messages::MergeAdapters>(&order)) {
    merge(std::move(*merging));
  } else if (auto* hot = std::get_if<messages::PrefetchAdapter>(&order);
             hot != nullptr && !admitter_.pool().holds(hot->digest)) {
    to_worker_.emplace_back(std::move(*hot));
  }
}

void Batcher::receive(messages::Message message, Time now) {
  if (auto* result = std::get_if<messages::StepResult>(&message)) {
    on_result(std::move(*result));
  } else if (auto* trained = std::get_if<messages::TrainingResult>(&message)) {
    training_.on_result(std::move(*trained), now);
  } else if (const auto* placed = std::get_if<messages::AdapterPlaced>(&message)) {
    on_placed(*placed);
  } else if (const auto* prepared = std::get_if<messages::ConstraintPrepared>(&message)) {
    on_prepared(*prepared, now);
  } else if (const auto* ready = std::get_if<messages::MaskReady>(&message)) {
    on_mask_ready(*ready);
  } else if (const auto* encoded = std::get_if<messages::ImagesEncoded>(&message)) {
    on_encoded(*encoded);
  } else if (auto* merged = std::get_if<messages::AdaptersMerged>(&message)) {
    on_merged(std::move(*merged));
  } else if (std::holds_alternative<messages::Leave>(message)) {
    report_.leaving = true;
  }
}

void Batcher::add(Request request, Time now) {
  request.submit.max_tokens = admitter_.capacity().max_tokens_for(request);
  if (request.implicated)
    return not_ready_.hold(std::move(request), std::max(status_.steps, admitter_.last_ended_step() + 1));
  join_line(std::move(request), now);
}

void Batcher::join_line(Request request, Time now) {
  if (NotReady::must_prepare(request)) {
    report_.touches.push_back({request.ticket, true});
    to_worker_.emplace_back(not_ready_.prepare(std::move(request)));
    return;
  }
  const Place place{request.submit.priority, !request.submit.resumed, request.arrival, request.ticket};
  Lane& lane = admitter_.lanes().lane_for(request.submit, now);
  positions_.emplace(request.ticket, Position{&lane, place});
  const bool interrupted = request.interrupted();
  admitter_.enqueue(lane, place, std::move(request), now).interrupted = interrupted;
}

void Batcher::on_prepared(const messages::ConstraintPrepared& reply, Time now) {
  std::optional<Request> request = not_ready_.take_prepared(reply.id);
  if (!request) return;
  report_.touches.push_back({request->ticket, false});
  if (reply.error.empty()) return join_line(std::move(*request), now);
  report_.failures.push_back(
      {request->ticket, {request->submit.id, 400, "cannot compile the constraint: " + reply.error}});
  drop_constraint(*request);
}

void Batcher::on_mask_ready(const messages::MaskReady& ready) {
  const auto position = positions_.find(static_cast<Ticket>(ready.id));
  if (position == positions_.end()) return;
  Lane::Running& running = position->second.lane->running;
  const auto found = running.find(position->second.place);
  if (found == running.end()) return;
  Admission& admission = found->second;
  if (ready.incarnation == admission.incarnation || ready.incarnation == admission.sat_out)
    admission.mask_found = ready.incarnation;
}

void Batcher::on_encoded(const messages::ImagesEncoded& reply) {
  for (Lane* lane : admitter_.lanes().in_order()) {
    for (auto running = lane->running.begin(); running != lane->running.end(); ++running) {
      if (running->second.encoding != reply.id) continue;
      running->second.encoded = true;
      if (!reply.error.empty()) fail(*lane, running, 400, "cannot read the images: " + reply.error);
      return;
    }
  }
}

void Batcher::drop_constraint(const Request& request) {
  if (request.constraint != messages::ConstraintId{})
    to_worker_.emplace_back(messages::DropConstraint{request.constraint});
}

// An idle worker shows that it is sound by computing one row of the base.
void Batcher::probe(Time now) {
  if (!not_ready_.awaits_step() || !in_flight_.empty() || positions_.contains(kProbe)) return;
  join_line(
      {.ticket = kProbe,
       .submit = {.tokens = {0}, .prompt_length = 1, .max_tokens = 1, .resumed = true, .background = true},
       .arrival = now},
      now);
  send_step(now);
}

void Batcher::end_drain() {
  if (!drain_order_ || (!drain_order_->undo && (!in_flight_.empty() || training_.busy()))) return;
  const Drain drain = *std::exchange(drain_order_, std::nullopt);
  to_worker_.emplace_back(messages::SetDrained{!drain.undo});
  report_.drained = !drain.undo;
}

bool Batcher::StepInFlight::has_drafts() const {
  return std::ranges::any_of(runs, [](const StepBuilder::Scheduled& run) { return run.draft_tokens > 0; });
}

bool Batcher::send_step(Time now) {
  // Admission does not wait for a free place in the pipeline, so that adapters are copied while steps run.
  admitter_.review(now);
  std::ranges::move(admitter_.pool().take_orders(), std::back_inserter(to_worker_));
  admitter_.order_images(to_worker_);
  if (std::ssize(in_flight_) >= steps_in_flight_) return false;
  // A request with a draft cannot go on before the result. A step without it would split the batch in two.
  if (!in_flight_.empty() && in_flight_.back().has_drafts()) return false;

  StepBuilder builder(status_.steps + 1, admitter_.capacity().replica);
  fill_step(builder, admitter_, !in_flight_.empty());
  if (builder.empty()) return false;
  if (speculation_) add_drafts(builder, admitter_);
  admitter_.lanes().on_step();
  status_.rows += builder.rows();
  StepBuilder::Built built = std::move(builder).build();
  status_.segments += built.step.segments.size();
  in_flight_.push_back({++status_.steps, std::move(built.runs)});
  to_worker_.emplace_back(std::move(built.step));
  return true;
}

void Batcher::train(Time now) {
  const bool is_open = takes_training_ && !merging_ && admitter_.merged().empty();
  if (training_.give_way(admitter_, is_open)) {
    while (send_step(now)) {
    }
  }
  std::optional<messages::TrainingWork> work = training_.next_work(admitter_, now);
  std::ranges::move(admitter_.pool().take_orders(), std::back_inserter(to_worker_));
  if (work) to_worker_.emplace_back(std::move(*work));
}

void Batcher::merge(messages::MergeAdapters order) {
  cancel(kProbe);
  invariant(positions_.empty() && not_ready_.size() == 0, "weights change only under no request");
  admitter_.set_merged(order.adapters);
  merge_order_ = std::move(order);
  merging_ = true;
}

void Batcher::on_merged(messages::AdaptersMerged reply) {
  if (!reply.error.empty()) admitter_.set_merged({});
  merging_ = false;
  report_.merged = std::move(reply);
}

void Batcher::cancel(Ticket ticket) {
  if (const std::optional<Request> request = not_ready_.take(ticket)) return drop_constraint(*request);
  const auto position = positions_.find(ticket);
  if (position == positions_.end()) return;
  const auto [lane, place] = position->second;
  if (const auto waiter = lane->waiting.extract(place)) {
    drop_constraint(waiter.mapped().request);
    positions_.erase(position);
  } else {
    remove(*lane, lane->running.find(place));
  }
}

void Batcher::on_result(messages::StepResult result) {
  if (in_flight_.empty() || result.number != in_flight_.front().number) return;
  const std::vector<StepBuilder::Scheduled> runs = std::move(in_flight_.front().runs);
  in_flight_.pop_front();
  admitter_.on_step_ended(result.number);
  invariant(result.runs.size() == runs.size(), "a result has one entry a run");
  for (size_t i = 0; i < runs.size(); ++i) {
    // A request that has stopped, or was cancelled or preempted since, leaves a surplus token here.
    const auto position = positions_.find(runs[i].ticket);
    if (position == positions_.end()) continue;
    Lane& lane = *position->second.lane;
    const auto running = lane.running.find(position->second.place);
    if (running == lane.running.end() || running->second.incarnation != result.runs[i].incarnation) continue;
    on_run_ended(lane, running, runs[i], std::move(result.runs[i]));
  }
}

void Batcher::on_run_ended(Lane& lane, Lane::Running::iterator running, const StepBuilder::Scheduled& run,
                           messages::RunResult result) {
  Admission& admission = running->second;
  std::vector<model::ScoredToken>& tokens = result.tokens;
  const bool sat_out = !tokens.empty() && tokens.back().token == model::kMaskPending;
  if (sat_out) tokens.pop_back();
  if (fail_on_bad_token(lane, running, tokens)) return;

  const int length = admission.request.length();
  const bool finished = admission.request.pools() ? add_pooled(admission, std::move(result.pooled), run.end)
                                                  : !tokens.empty() && confirm(admission, std::move(tokens));
  const int drawn = admission.request.length() - length;
  admission.forced = std::move(result.forced);
  int computed = run.end - (sat_out ? 1 : 0);
  if (run.draft_tokens > 0 && !sat_out) {
    on_verified(admission, run, drawn);
    computed = admission.scheduled;
    lane.served += (drawn - 1) / lane.share;
    status_.draft_tokens += run.draft_tokens;
    status_.accepted_tokens += drawn - 1;
  } else {
    admission.unconfirmed -= drawn;
  }
  admitter_.on_computed(lane, admission, computed);
  if (sat_out) admitter_.sit_out(admission);
  if (finished) remove(lane, running);
}

bool Batcher::fail_on_bad_token(Lane& lane, Lane::Running::iterator running,
                                std::span<const model::ScoredToken> tokens) {
  const auto bad =
      std::ranges::find_if(tokens, [](const model::ScoredToken& scored) { return scored.token < 0; });
  if (bad == tokens.end()) return false;
  if (bad->token == model::kNoToken) {
    const bool adapted = !running->second.request.submit.adapters.empty() || !admitter_.merged().empty();
    fail(lane, running, adapted ? 400 : 500,
         std::string("the logits are not finite: ") +
             (adapted ? "the adapter, at this strength," : "the model") + " overflows " + status_.dtype);
  } else {
    fail(lane, running, 400, std::string(model::constraint_failure(bad->token)));
  }
  return true;
}

// Returns whether the request has finished. A draft may run past its stop token.
bool Batcher::confirm(Admission& admission, std::vector<model::ScoredToken> tokens) {
  Request& request = admission.request;
  const int position = request.next_position();
  size_t taken = 0;
  do {
    request.confirm(tokens[taken++].token);
  } while (taken < tokens.size() && request.finish() == messages::Finish::kNone);
  tokens.resize(taken);
  report_.progress.push_back({request.ticket,
                              {.id = request.submit.id,
                               .position = position,
                               .tokens = std::move(tokens),
                               .finish = request.finish(),
                               .cached_tokens = request.first_admission->cached_tokens,
                               .queued_us = request.first_admission->queued_us}});
  return request.finish() != messages::Finish::kNone;
}

// Returns whether the request has finished.
bool Batcher::add_pooled(Admission& admission, std::vector<float> sum, int end) {
  for (size_t i = 0; i < std::min(sum.size(), admission.pooled.size()); ++i) sum[i] += admission.pooled[i];
  admission.pooled = std::move(sum);
  const Request& request = admission.request;
  if (end < request.length()) return false;
  report_.progress.push_back({request.ticket,
                              {.id = request.submit.id,
                               .position = end,
                               .finish = messages::Finish::kStop,
                               .cached_tokens = request.first_admission->cached_tokens,
                               .queued_us = request.first_admission->queued_us,
                               .pooled = std::move(admission.pooled)}});
  return true;
}

void Batcher::on_placed(const messages::AdapterPlaced& reply) {
  admitter_.pool().on_placed(reply);
  if (reply.error.empty()) return;
  for (Lane* lane : admitter_.lanes().in_order()) {
    for (auto next = lane->running.begin(); next != lane->running.end();) {
      const auto running = next++;
      const std::vector<messages::ResidentId>& residents = running->second.reservation.residents;
      const auto failed = std::ranges::find(residents, reply.resident);
      if (failed == residents.end()) continue;
      report_.unloadable.insert(running->second.request.submit.adapters[failed - residents.begin()].digest);
      fail(*lane, running, 400, "the adapter cannot be loaded: " + reply.error);
    }
  }
}

Batcher::Actions Batcher::advance(Time now) {
  for (Request& request : not_ready_.release(admitter_.last_ended_step())) join_line(std::move(request), now);
  while (send_step(now)) {
  }
  probe(now);
  train(now);
  admitter_.prefetch(to_worker_, report_.touches);
  if (merge_order_ && in_flight_.empty()) to_worker_.emplace_back(*std::exchange(merge_order_, {}));
  end_drain();
  admitter_.describe(status_);
  status_.waiting = static_cast<int>(positions_.size()) - status_.running + not_ready_.size();
  report_.stages = admitter_.take_stage_changes();
  Actions actions{std::exchange(to_worker_, {}), std::exchange(report_, {}), training_.take_news(),
                  training_.next_try()};
  actions.report.status = status_;
  actions.report.residences = admitter_.pool().take_residences();
  return actions;
}

void Batcher::fail(Lane& lane, Lane::Running::iterator running, int status, std::string message) {
  const Request& request = running->second.request;
  report_.failures.push_back({request.ticket, {request.submit.id, status, std::move(message)}});
  remove(lane, running);
}

void Batcher::remove(Lane& lane, Lane::Running::iterator running) {
  const Request request = admitter_.give_up(lane, running);
  drop_constraint(request);
  positions_.erase(request.ticket);
}

}  // namespace lorafleet::scheduler
