// Keeps every live request's place across the epochs of the link to the scheduler.
#include "gateway/link/relay.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>

#include "base/logging.h"
#include "base/sha.h"

namespace lorafleet::gateway {
namespace {

using namespace messages;

// For answers that have a fallback, and that probes and scrapes wait for.
constexpr std::chrono::seconds kShortPatience{3};
constexpr const char* kShuttingDown = "the gateway is shutting down";

}  // namespace

Relay::Relay(RelaySetup setup, Metrics& metrics)
    : setup_(std::move(setup)), metrics_(metrics), catalog_(setup_.base_name), random_(setup_.canary_seed) {}

void Relay::link_up(Epoch epoch) { epoch_ = epoch; }

void Relay::link_down(Time now) {
  linked_ = false;
  backlog_ = {};  // Those tokens are computed again.
  status_.reset();
  if (!unavailable_since_) unavailable_since_ = now;
  end_calls(
      "the link to the scheduler broke before it answered; /v1/adapters shows whether the change was made");
}

void Relay::receive(Message message, Time now) {
  const bool had_backlog = has_backlog();
  if (auto* tokens = std::get_if<Tokens>(&message)) {
    for (Progress& progress : tokens->requests) {
      const RequestId id = progress.id;
      queue(id, std::move(progress));
    }
  } else if (const auto* failure = std::get_if<Failure>(&message)) {
    queue(failure->id, *failure);
  } else if (const auto* change = std::get_if<CatalogChange>(&message)) {
    on_catalog(*change, now);
  } else if (const auto* status = std::get_if<ClusterStatus>(&message)) {
    on_status(*status, now);
  } else if (const auto* reply = std::get_if<CallReply>(&message)) {
    on_adapter_reply(*reply);
  } else if (const auto* permit = std::get_if<PermitReply>(&message)) {
    if (const auto verdict = permits_.on_reply(*permit, now)) on_verdict(*verdict, now);
  }
  // A turn for each message would let the messages queue up, with every tenant's tokens in them.
  if (!had_backlog) work_off_backlog(now);
}

void Relay::queue(RequestId id, Backlog::Update update) {
  if (const auto found = running_.find(id); found != running_.end())
    backlog_.add(found->second.generation->origin().caller.tenant, std::move(update));
}

void Relay::work_off_backlog(Time now) {
  for (const Backlog::Update& update : backlog_.take_turn()) {
    if (const auto* progress = std::get_if<Progress>(&update)) {
      on_progress(*progress, now);
    } else {
      on_failure(std::get<Failure>(update));
    }
  }
  fill_windows(now);
}

void Relay::start(const std::shared_ptr<Generation>& generation, Time now) {
  if (generation->done()) return;
  if (!takes_requests_) return fail(*generation, {503, kShuttingDown});
  accounts_.open(*generation);
  if (linked_) return admit(generation, now);
  park({.deadline = generation->arrival() + setup_.patience,
        .run = [this, generation](Time then) { admit(generation, then); },
        .give_up = [this, generation](const ApiError& error) { fail(*generation, error); },
        .generation = generation,
        .choices = generation->choice_count(),
        .request_deadline = generation->origin().deadline});
}

void Relay::await_link(Done done, std::function<void(const ApiError&)> give_up,
                       std::shared_ptr<const http::Exchange> client, Time arrival,
                       std::optional<Time> deadline) {
  if (linked_) return done();
  park({.deadline = arrival + setup_.patience,
        .run = [done = std::move(done)](Time) { done(); },
        .give_up = std::move(give_up),
        .choices = 1,
        .client = std::move(client),
        .request_deadline = deadline});
}

void Relay::park(Parked parked) {
  if (parked_choices_ + parked.choices > setup_.max_parked) {
    return parked.give_up(
        {429, fmt::format("no scheduler is connected, and the limit of {} waiting requests is reached",
                          setup_.max_parked)});
  }
  parked_choices_ += parked.choices;
  parked_.push_back(std::move(parked));
}

ResolvedAdapters Relay::resolve(const ModelChoice& choice) {
  return catalog_.resolve(choice, [&] {
    if (choice.user.empty()) return std::uniform_real_distribution<double>()(random_);
    // The same at every gateway, and after every restart.
    const std::string hash = Sha(Sha::Kind::kSha256).add(choice.model + "\n" + choice.user).finish();
    return static_cast<double>(std::stoull(hash.substr(0, 8), nullptr, 16)) * 0x1p-32;
  });
}

void Relay::abandon(Generation& generation) {
  generation.abandon();
  on_changed(generation);
  if (parked_.remove_if([&](const Parked& parked) { return parked.generation.get() == &generation; }) > 0) {
    parked_choices_ -= generation.choice_count();
  }
}

void Relay::call(AdapterCall call, OnAdapterReply on_reply, Time now) {
  if (shut_down_) return on_reply({.status = 503, .message = kShuttingDown});
  if (!linked_) {
    parked_.push_back({.deadline = now + setup_.patience,
                       .run = [this, call, on_reply](Time then) { this->call(call, on_reply, then); },
                       .give_up =
                           [on_reply](const ApiError& error) {
                             on_reply({.status = error.status(), .message = error.what()});
                           }});
    return;
  }
  const CallId id{++last_number_};
  adapter_calls_.emplace(id, std::move(on_reply));
  std::visit(
      [&](auto& message) {
        message.call = id;
        send(std::move(message));
      },
      call);
}

void Relay::refresh_status(Done done, Time now) {
  if (!linked_) return done();
  const CallId id{++last_number_};
  status_calls_.emplace(id, StatusCall{now + kShortPatience, std::move(done)});
  send(StatusQuery{id});
}

void Relay::await_catalog(Done done, Time now) {
  if (linked_) return done();
  parked_.push_back({.deadline = now + std::min<std::chrono::milliseconds>(kShortPatience, setup_.patience),
                     .run = [done](Time) { done(); },
                     .give_up = [done = std::move(done)](const ApiError&) { done(); }});
}

void Relay::set_quotas(std::shared_ptr<const StorageQuotas> quotas) {
  if (quotas_ == quotas) return;
  quotas_ = std::move(quotas);
  if (quotas_) send(*quotas_);
}

void Relay::tick(Time now) {
  while (!status_calls_.empty() && status_calls_.begin()->second.deadline <= now) {
    status_calls_.extract(status_calls_.begin()).mapped().done();
  }
  fail_late(now);
  if (!parked_.empty()) give_up_parked(unavailable(), now);
  const Time overdue = now - setup_.patience;
  if (!admitted_.empty() && unavailable_since_ && *unavailable_since_ <= overdue)
    fail_running(unavailable(), overdue);
  for (const Permits::Verdict& verdict : permits_.tick(now)) on_verdict(verdict, now);
  fill_windows(now);
}

void Relay::end_requests() {
  takes_requests_ = false;
  const ApiError error(503, kShuttingDown);
  give_up_parked(error, Time::max());
  fail_running(error, Time::max());
}

void Relay::shut_down() {
  shut_down_ = true;
  end_requests();
  end_calls(kShuttingDown);
}

int Relay::ready_replicas() const {
  return status_ ? std::ranges::count(status_->replicas, "ready", &ReplicaStatus::state) : 0;
}

int Relay::parked_choices() const {
  return parked_choices_ + window_.held_back() + (linked_ ? 0 : std::ssize(running_));
}

void Relay::on_catalog(const CatalogChange& change, Time now) {
  catalog_.apply(change);
  if (std::exchange(linked_, true)) return;
  if (quotas_) send(*quotas_);
  permits_.on_link_up();
  resubmit_all(now);
  parked_choices_ = 0;
  for (const Parked& parked : std::exchange(parked_, {})) parked.run(now);
}

void Relay::on_status(const ClusterStatus& status, Time now) {
  status_ = status;
  window_.resize(status);
  if (ready_replicas() > 0) {
    unavailable_since_.reset();
  } else if (!unavailable_since_) {
    unavailable_since_ = now;
  }
  if (const auto call = status_calls_.extract(status.call)) call.mapped().done();
}

void Relay::on_progress(const Progress& progress, Time now) {
  const auto found = running_.find(progress.id);
  if (found == running_.end()) return;  // Cancelled.
  const Running running = found->second;
  try {
    running.generation->accept(running.choice, progress, now);
  } catch (const std::exception& error) {
    return fail(*running.generation, ApiError::from(error));
  }
  if (running.generation->finished(running.choice)) {
    running_.erase(found);
    window_.on_choice_ended(*running.generation, running.choice);
    // The scheduler knows nothing of stop strings.
    if (progress.finish == Finish::kNone) send(Cancel{progress.id});
  }
  on_changed(*running.generation);
}

void Relay::on_failure(const Failure& failure) {
  if (const auto failed = running_.extract(failure.id)) {
    fail(*failed.mapped().generation, {failure.status, failure.message});
  }
}

void Relay::on_adapter_reply(const CallReply& reply) {
  if (const auto call = adapter_calls_.extract(reply.call)) call.mapped()(reply);
}

void Relay::admit(const std::shared_ptr<Generation>& generation, Time now) {
  admitted_.emplace(generation.get(), generation);
  if (Permits::are_needed_by(generation->origin().caller)) return permits_.ask(generation, now);
  on_verdict({generation}, now);
}

// It goes to the scheduler even if no replica is there, since waiting requests are what starts one.
void Relay::on_verdict(const Permits::Verdict& verdict, Time now) {
  const std::shared_ptr<Generation>& generation = verdict.generation;
  if (const auto refusal = verdict.refusal ? verdict.refusal : window_.objection_to(*generation))
    return fail(*generation, *refusal);
  generation->begin();
  window_.add(generation);
  open_choice(generation, now);
  fill_windows(now);
}

void Relay::open_choice(const std::shared_ptr<Generation>& generation, Time now) {
  int choice = 0;
  try {
    choice = generation->open_choice(now);
  } catch (const std::exception& error) {
    return fail(*generation, ApiError::from(error));
  }
  if (generation->finished(choice)) {
    window_.on_choice_ended(*generation, choice);
    return on_changed(*generation);
  }
  const Running running{generation, choice, ++last_number_};
  running_.emplace(generation->id_of(choice), running);
  send(submit_of(running, now));
}

void Relay::fill_windows(Time now) {
  while (const std::shared_ptr<Generation> next = linked_ ? window_.take_next() : nullptr)
    open_choice(next, now);
}

Submit Relay::submit_of(const Running& running, Time now) {
  Submit submit = running.generation->submit(running.choice);
  stamp(submit, running.generation->origin(), now);
  return submit;
}

void Relay::resubmit_all(Time now) {
  std::map<uint64_t, const Running*> oldest_first;
  for (const auto& [id, running] : running_) oldest_first.emplace(running.order, &running);
  for (const auto& [order, running] : oldest_first) {
    Submit submit = submit_of(*running, now);
    submit.resumed = true;
    send(std::move(submit));
    metrics_.count_resumed();
  }
  if (!running_.empty()) spdlog::info("resumed {} requests", running_.size());
}

void Relay::fail(Generation& generation, const ApiError& error) {
  if (error.status() == 500)
    log_request(spdlog::level::err, generation.origin().trace, "failed: {}", error.what());
  generation.fail(error);
  on_changed(generation);
}

// The caller keeps `generation` alive.
void Relay::on_changed(const Generation& generation) {
  accounts_.update(generation);
  if (!generation.done()) return;
  // From the last, or the scheduler would admit each into the room that the one before it freed.
  for (int choice = generation.opened_choices(); choice-- > 0;) {
    const RequestId id = generation.id_of(choice);
    if (running_.erase(id) > 0) send(Cancel{id});
  }
  window_.remove(generation);
  permits_.give_back(generation);
  admitted_.erase(&generation);
}

// The scheduler ends them too, but it may be away.
void Relay::fail_late(Time now) {
  std::vector<std::shared_ptr<Generation>> late;
  for (const auto& [address, generation] : admitted_) {
    if (generation->origin().deadline.value_or(Time::max()) <= now) late.push_back(generation);
  }
  for (const auto& generation : late) fail(*generation, missed_deadline());
  parked_.remove_if([&](const Parked& parked) {
    if (parked.request_deadline.value_or(Time::max()) > now) return false;
    parked_choices_ -= parked.choices;
    parked.give_up(missed_deadline());
    return true;
  });
}

void Relay::fail_running(const ApiError& error, Time arrived_by) {
  std::vector<std::shared_ptr<Generation>> failing;
  for (const auto& [address, generation] : admitted_) {
    if (generation->arrival() <= arrived_by) failing.push_back(generation);
  }
  for (const auto& generation : failing) fail(*generation, error);
}

void Relay::give_up_parked(const ApiError& error, Time due_by) {
  parked_.remove_if([&](const Parked& parked) {
    const bool left = parked.client && parked.client->closed();
    if (parked.deadline > due_by && !left) return false;
    parked_choices_ -= parked.choices;
    parked.give_up(left ? ApiError(kClientClosed, "the client has left") : error);
    return true;
  });
}

void Relay::end_calls(const std::string& reason) {
  for (const auto& [id, on_reply] : std::exchange(adapter_calls_, {})) on_reply({id, 503, reason});
  for (const auto& [id, call] : std::exchange(status_calls_, {})) call.done();
}

void Relay::send(Message message) {
  if (linked_) setup_.send(epoch_, std::move(message));
}

ApiError Relay::unavailable() const {
  return {503,
          fmt::format("no {} for {} ms", linked_ ? "replica has been ready" : "scheduler has been reachable",
                      setup_.patience.count())};
}

}  // namespace lorafleet::gateway
