// Names the scheduler's series.
#include "scheduler/metrics/metrics.h"

#include "monitoring/process.h"
#include "scheduler/jobs/board.h"
#include "scheduler/metrics/figures.h"
#include "scheduler/training/board.h"

namespace lorafleet::scheduler {
namespace {

using monitoring::Exposition;

void add_status(const messages::ClusterStatus& status, Exposition& out) {
  out.gauge("lorafleet_scheduler_replicas", "Registered replicas.", status.replicas.size());
  out.gauge("lorafleet_scheduler_unplaced_requests", "Requests that wait for any replica.", status.unplaced);
  out.gauge("lorafleet_desired_replicas", "The replicas that the scheduler asks for.",
            status.desired_replicas);
  out.counter("lorafleet_failovers_total", "Requests moved off a lost replica.", status.failovers);
  out.counter("lorafleet_lost_replicas_total", "Replicas that left without draining.", status.lost_replicas);
  out.gauge("lorafleet_quarantines",
            "Adapters that a tenant may not use for now, because they crashed a worker.",
            status.quarantined.size());
  out.gauge("lorafleet_job_unfinished_lines", "Lines of jobs that have no result yet.", status.job_lines);
  out.gauge("lorafleet_job_active_requests", "Running and waiting requests that are lines of jobs.",
            status.background);
}

void add_jobs(const JobBoard& jobs, Exposition& out) {
  for (const auto& [status, count] : jobs.jobs_by_status())
    out.gauge("lorafleet_jobs", "Batch jobs, by status.", count, {{"status", status}});
  const auto lines = [&](const char* outcome, uint64_t count) {
    out.counter("lorafleet_job_lines_total", "Attempts at lines of jobs, by how they ended.", count,
                {{"outcome", outcome}});
  };
  lines("completed", jobs.completed_lines);
  lines("failed", jobs.failed_lines);
  lines("retried", jobs.retried_lines);
}

void add_training(const TrainingBoard& training, Exposition& out) {
  const auto runs = [&](const char* state, int64_t count) {
    out.gauge("lorafleet_training_runs", "Unfinished training runs, by what they do.", count,
              {{"state", state}});
  };
  runs("working", training.working_runs);
  runs("waiting", training.waiting_runs);
  runs("idle", training.idle_runs);
  out.counter("lorafleet_training_tokens_total", "Tokens that training runs scored or learnt from.",
              training.tokens.load());
  out.counter("lorafleet_training_updates_total", "Steps of their optimizers.", training.updates.load());
  out.counter("lorafleet_training_replayed_operations_total",
              "Operations repeated after a run lost its replica.", training.replayed_operations.load());
  out.counter("lorafleet_training_failed_runs_total", "Training runs that failed.",
              training.failed_runs.load());
}

void add_replica(const ReplicaFigures& replica, Exposition& out) {
  out.counter("lorafleet_replica_busy_seconds_total", "Time with a step in flight.", replica.busy_seconds,
              {{"replica", replica.label}});
  out.counter("lorafleet_replica_load_seconds_total", "The times of all loads into the pool, added up.",
              replica.load_seconds, {{"replica", replica.label}});
  for (size_t tier = 0; tier < kTierNames.size(); ++tier) {
    out.counter("lorafleet_replica_tier_loads_total", "Loads into the pool, by where the adapter was found.",
                replica.loads[tier], {{"replica", replica.label}, {"tier", kTierNames[tier]}});
  }
}

}  // namespace

Metrics::Metrics(const JobBoard* jobs, const TrainingBoard* training)
    : jobs_(jobs), training_(training), state_(std::make_unique<State>()) {}

Metrics::~Metrics() = default;

void Metrics::add_to(const messages::ClusterStatus& status, Exposition& out) const {
  add_status(status, out);
  if (jobs_) add_jobs(*jobs_, out);
  if (training_) add_training(*training_, out);
  std::unique_lock lock(state_->mutex);
  const State& all = *state_;
  out.histogram("lorafleet_step_seconds", "A step's time, without its wait for the step before.",
                all.step_time);
  out.histogram("lorafleet_step_rows", "Rows in a step.", all.step_rows);
  out.histogram("lorafleet_step_requests", "Requests in a step.", all.step_requests);
  out.histogram("lorafleet_step_segments", "Segments in a step.", all.step_segments);
  out.histogram("lorafleet_segment_rows", "Rows in a segment.", all.segment_rows);
  const auto hits = [&](const char* tier, double count) {
    out.counter("lorafleet_tier_hits_total", "Where the adapters of admitted requests were found.", count,
                {{"tier", tier}});
  };
  hits("pool", all.pool_hits);
  for (size_t tier = 0; tier < kTierNames.size(); ++tier) {
    hits(kTierNames[tier], all.tiers[tier].hits);
    out.histogram("lorafleet_tier_load_seconds",
                  "From the order to load an adapter until it lies in the pool.", all.tiers[tier].load_time,
                  {{"tier", kTierNames[tier]}});
  }
  out.counter("lorafleet_failed_loads_total", "Adapters that a worker could not load.", all.failed_loads);
  out.counter("lorafleet_evictions_total", "Adapters that left a pool.", all.evictions);
  // Batchers wait for the lock, and replicas may be hundreds.
  const std::list<ReplicaFigures> replicas = all.replicas;
  lock.unlock();
  for (const ReplicaFigures& replica : replicas) out.if_room([&] { add_replica(replica, out); });
}

std::string Metrics::text(const std::optional<messages::ClusterStatus>& status) const {
  Exposition out;
  monitoring::add_process(out);
  if (status) add_to(*status, out);
  return out.text();
}

}  // namespace lorafleet::scheduler
