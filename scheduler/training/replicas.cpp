// Tenants take turns by their shares, and a tenant's runs by who has waited longest.
#include "scheduler/training/replicas.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <set>

#include "base/progress.h"
#include "scheduler/storage/refusal.h"

namespace lorafleet::scheduler {
namespace {

constexpr std::chrono::seconds kIdleBeforeRelease{60};
// After a restart, the first replicas to join may be the small ones.
constexpr std::chrono::seconds kMisfitBeforeFailure{60};
constexpr int kMostCrashes = 8;

int workspace_for(const messages::Register& replica, int longest) {
  int index = 0;
  while (index + 1 < std::ssize(replica.workspace_pages) && replica.training_rows << index < longest) ++index;
  return index;
}

bool can_train(const messages::Register& replica, int longest) {
  return replica.training_rows > 0 && longest <= replica.max_model_len;
}

// If the disk is full, the run later repeats what it could not store.
void guard(TrainingRun& run, const std::function<void()>& step) try {
  try {
    step();
  } catch (const InputError& error) {
    run.fail(error.what());
  }
} catch (const std::exception& error) {
  spdlog::error("cannot store training run {}: {}", run.record().id, error.what());
  run.drop_copy();
}

}  // namespace

void TrainingReplicas::add(Epoch epoch, const messages::Register& replica) {
  replicas_[epoch] = {replica,
                      page_layout(spec_, replica.dtype, replica.tp, replica.page_tokens, replica.kv_type),
                      !replica.drained};
}

void TrainingReplicas::remove(Epoch epoch) {
  const auto lost = replicas_.extract(epoch);
  if (!lost) return;
  for (const auto& [lease, held] : lost.mapped().runs) {
    held.run->drop_copy();
    if (held.is_working && !held.run->has_ended() && ++crashes_[held.run] >= kMostCrashes)
      guard(*held.run, [&run = *held.run] {
        run.fail(fmt::format("{} workers in a row were lost while they ran it", kMostCrashes));
      });
  }
}

void TrainingReplicas::on_news(Epoch epoch, const TrainingNews& news) {
  if (!replicas_.contains(epoch)) return;
  Replica& replica = replicas_.at(epoch);
  replica.open = news.open;
  for (size_t i = 0; news.result && i < replica.ordered.size(); ++i) {
    Held& held = replica.runs.at(replica.ordered[i]);
    if (!std::exchange(held.is_working, false) || !held.run->has_copy()) continue;
    const int64_t done = held.run->record().done;
    guard(*held.run, [&] { held.run->take(news.result->runs.at(i)); });
    if (held.run->record().done > done) crashes_.erase(held.run);
  }
  if (news.result || news.lost) replica.busy = false;
  if (!news.lost) return;
  for (const auto& [lease, held] : std::exchange(replica.runs, {})) held.run->drop_copy();
  replica.holds_leases = false;
  ++replica.generation;
}

int64_t TrainingReplicas::pages_of(const Replica& replica, const model::TrainingPlan& plan) const {
  return plan.pool_pages(spec_, replica.layout,
                         {replica.registration.tp, replica.registration.fully_sharded});
}

int64_t TrainingReplicas::pages_wanted(const Replica& replica, const TrainingRun* more) const {
  int64_t pages = more != nullptr ? pages_of(replica, more->plan()) : 0;
  int longest = more != nullptr ? more->record().longest : 0;
  for (const auto& [lease, held] : replica.runs) {
    pages += held.pages;
    longest = std::max(longest, held.run->record().longest);
  }
  if (!can_train(replica.registration, longest)) return INT64_MAX;
  return pages + replica.registration.workspace_pages[workspace_for(replica.registration, longest)];
}

std::string TrainingReplicas::misfit(const model::TrainingPlan& plan, int longest) const {
  std::string reason;
  for (const auto& [epoch, replica] : replicas_) {
    const messages::Register& own = replica.registration;
    if (!can_train(own, longest)) {
      reason = fmt::format("a sequence has {} tokens, and replica {} takes {}; raise --max-model-len",
                           longest, own.name, own.max_model_len);
      continue;
    }
    const int64_t state = pages_of(replica, plan);
    const int64_t workspace = own.workspace_pages[workspace_for(own, longest)];
    if (state + workspace <= own.pages) return "";
    const auto size = [&](int64_t pages) { return format_bytes(pages * replica.layout.page_bytes()); };
    reason = fmt::format(
        "the run does not fit: its weights, gradients and optimizer state take {}, and its steps {}, but the "
        "pool of "
        "replica {} has {}. Lower the rank, train fewer targets or shorter sequences, or raise --pool-memory",
        size(state), size(workspace), own.name, size(own.pages));
  }
  return reason;
}

void TrainingReplicas::place(const SharedRun& run, Time now) {
  Replica* best = nullptr;
  for (auto& [epoch, replica] : replicas_) {
    if (!replica.open || (best != nullptr && best->runs.size() <= replica.runs.size())) continue;
    if (pages_wanted(replica, run.get()) <= replica.registration.pages) best = &replica;
  }
  const std::string reason = best == nullptr ? misfit(run->plan(), run->record().longest) : "";
  if (reason.empty()) {
    misfit_since_.erase(run);
  } else if (now - misfit_since_.try_emplace(run, now).first->second >= kMisfitBeforeFailure) {
    guard(*run, [&] { run->fail(reason); });
  }
  if (best == nullptr) return;
  best->runs[++last_lease_] = {run, static_cast<int>(pages_of(*best, run->plan()))};
  run->begin_copy();
}

void TrainingReplicas::release_runs(Replica& replica, bool others_wait, Time now) {
  std::erase_if(replica.runs, [&](const auto& entry) {
    TrainingRun& run = *entry.second.run;
    const bool is_long_idle = now - run.last_active() >= kIdleBeforeRelease;
    const bool may_go = run.is_saved() ? others_wait || is_long_idle : others_wait && is_long_idle;
    if (may_go && !run.has_operations()) run.drop_copy();
    return !run.has_copy();
  });
  // A run's sequences may have grown. The newest runs give way.
  while (!replica.runs.empty() && pages_wanted(replica, nullptr) > replica.registration.pages)
    replica.runs.extract(std::prev(replica.runs.end())).mapped().run->drop_copy();
}

// Training takes at most half of a tenant's tokens a minute, as its batch jobs do.
void TrainingReplicas::plan_run(Held& held, messages::RunWork& work, StepRoom& room, Time now) {
  const messages::RunRecord& record = held.run->record();
  Tenant& tenant = tenants_[record.tenant];
  if (now < tenant.paused_until) return;
  guard(*held.run, [&] { held.is_working = held.run->plan(work, room); });
  int rows = 0;
  for (const messages::TrainingPiece& piece : work.pieces) rows += piece.rows;
  if (rows == 0) return;
  held.last_turn = ++turns_;
  least_served_ = std::max(least_served_, tenant.served);
  tenant.served = least_served_ + rows / record.share;
  if (record.tokens_per_minute > 0)
    tenant.paused_until =
        now + std::chrono::microseconds(120'000'000 * int64_t{rows} / record.tokens_per_minute);
}

std::optional<TrainingOrder> TrainingReplicas::next_order(Replica& replica, Time now) {
  std::vector<std::pair<uint64_t, Held*>> in_turn;
  int longest = 0;
  for (auto& [lease, held] : replica.runs) {
    in_turn.emplace_back(lease, &held);
    longest = std::max(longest, held.run->record().longest);
  }
  // A long sequence keeps the workspace until it has ended.
  std::ranges::sort(in_turn, {}, [&](const auto& entry) {
    const TrainingRun& run = *entry.second->run;
    return std::tuple(!run.is_within_sequence(),
                      std::max(least_served_, tenants_[run.record().tenant].served), entry.second->last_turn);
  });
  const bool is_taken = !in_turn.empty() && in_turn.front().second->run->is_within_sequence();
  if (!is_taken) replica.workspace = workspace_for(replica.registration, longest);

  const int rows = replica.registration.training_rows;
  StepRoom room = {rows, rows, model::kMaxTrainedSequences};
  TrainingOrder order{.generation = replica.generation, .work = {.workspace = replica.workspace}};
  replica.ordered.clear();
  for (const auto& [lease, held] : in_turn) {
    messages::RunWork work{.run = lease};
    const bool is_new = held->run->is_starting();
    plan_run(*held, work, room, now);
    if (is_taken) room.rows = 0;
    replica.busy |= held->is_working;
    if (is_new && !held->is_working) continue;  // The worker knows nothing of it yet.
    order.leases[lease] = held->pages;
    order.work.runs.push_back(std::move(work));
    replica.ordered.push_back(lease);
  }
  if (replica.busy) order.leases[kWorkspaceLease] = replica.registration.workspace_pages[replica.workspace];
  const bool ends_leases = replica.holds_leases && replica.runs.empty();
  if (!replica.busy && !ends_leases) return std::nullopt;
  replica.holds_leases = replica.busy;
  return order;
}

std::vector<std::pair<messages::Epoch, TrainingOrder>> TrainingReplicas::advance(
    std::span<const SharedRun> runs, TrainingBoard& board, Time now) {
  std::set<const TrainingRun*> held_runs;
  const bool others_wait = board.waiting_runs > 0;
  for (auto& [epoch, replica] : replicas_) {
    if (!replica.busy) release_runs(replica, others_wait, now);
    for (const auto& [lease, held] : replica.runs) held_runs.insert(held.run.get());
  }
  int64_t working = 0;
  int64_t waiting = 0;
  for (const SharedRun& run : runs) {
    if (!run->has_operations()) continue;
    if (!held_runs.contains(run.get())) place(run, now);
    ++(run->has_copy() ? working : waiting);
  }
  board.working_runs = working;
  board.waiting_runs = waiting;
  board.idle_runs = std::ssize(runs) - working - waiting;
  const auto has_ended = [](const auto& entry) { return entry.first->has_ended(); };
  std::erase_if(misfit_since_, has_ended);
  std::erase_if(crashes_, has_ended);

  std::vector<std::pair<Epoch, TrainingOrder>> orders;
  for (auto& [epoch, replica] : replicas_) {
    if (replica.busy) continue;
    if (std::optional<TrainingOrder> order = next_order(replica, now))
      orders.emplace_back(epoch, std::move(*order));
  }
  return orders;
}

}  // namespace lorafleet::scheduler
