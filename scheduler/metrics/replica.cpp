// Follows one replica's steps, loads and requests through the messages that pass.
#include <deque>
#include <limits>
#include <map>
#include <unordered_map>

#include "base/logging.h"
#include "monitoring/exposition.h"
#include "scheduler/metrics/figures.h"

namespace lorafleet::scheduler {
namespace {

double seconds(Time::duration time) { return std::chrono::duration<double>(time).count(); }

int microseconds(Time::duration time) {
  return std::min<int64_t>(time / std::chrono::microseconds(1), std::numeric_limits<int>::max());
}

}  // namespace

class ReplicaMeter::State {
 public:
  State(Metrics::State& all, const std::string& replica) : all_(all) {
    const std::lock_guard lock(all_.mutex);
    own_ = all_.replicas.insert(all_.replicas.end(), {monitoring::label_of(replica)});
  }

  ~State() {
    const std::lock_guard lock(all_.mutex);
    all_.replicas.erase(own_);
  }

  void on_request(const Request& request) {
    requests_[request.ticket] = {.trace = request.submit.trace, .adapters = request.submit.adapters};
  }

  void forget(Ticket ticket) { requests_.erase(ticket); }

  void on_result(Time now) {
    if (steps_sent_.empty()) return;
    const double time = seconds(now - std::max(steps_sent_.front(), std::exchange(last_result_, now)));
    steps_sent_.pop_front();
    const std::lock_guard lock(all_.mutex);
    all_.step_time.observe(time);
    own_->busy_seconds += time;
  }

  void on_placed(const messages::AdapterPlaced& reply, Time now) {
    const auto ended = loads_.extract(reply.resident);
    if (!ended) return;
    const Load& load = ended.mapped();
    for (const Ticket ticket : load.waiters) {
      if (const auto waiter = requests_.find(ticket); waiter != requests_.end())
        waiter->second.wait_until(now);
    }
    const auto tier = static_cast<size_t>(reply.tier);
    const std::lock_guard lock(all_.mutex);
    if (!reply.error.empty()) {
      ++all_.failed_loads;
      return;
    }
    // A load that no request waited for is no hit.
    all_.tiers[tier].hits += load.waiters.size();
    all_.tiers[tier].load_time.observe(seconds(now - load.began));
    ++own_->loads[tier];
    own_->load_seconds += seconds(now - load.began);
  }

  void on_sent(const messages::Message& message, Time now) {
    if (const auto* step = std::get_if<messages::Step>(&message)) {
      on_step(*step, now);
    } else if (const auto* place = std::get_if<messages::PlaceAdapter>(&message)) {
      loads_[place->resident] = {place->digest, now};
    } else if (std::holds_alternative<messages::EvictAdapter>(message)) {
      const std::lock_guard lock(all_.mutex);
      ++all_.evictions;
    }
  }

  void on_report(Report& report, Time now) {
    for (const StageChange& change : report.stages) on_stage(change, now);
    for (TicketProgress& told : report.progress) {
      const auto found = requests_.find(told.ticket);
      if (found == requests_.end()) continue;
      told.progress.load_us = microseconds(std::exchange(found->second.load_wait, {}));
      told.progress.preemptions = std::exchange(found->second.preemptions, 0);
      if (told.progress.finish != messages::Finish::kNone) requests_.erase(found);
    }
    for (const TicketFailure& failed : report.failures) forget(failed.ticket);
  }

 private:
  struct Watched {
    // The loads of a stack overlap, so each adds only what the last one has not.
    void wait_until(Time now) { load_wait += now - std::exchange(waiting_since, now); }

    std::string trace;
    std::vector<messages::AdapterChoice> adapters;
    bool running = false;
    Time waiting_since;
    Time::duration load_wait{};
    int preemptions = 0;
  };

  struct Load {
    std::string digest;
    Time began;
    std::vector<Ticket> waiters;
  };

  void on_step(const messages::Step& step, Time now) {
    steps_sent_.push_back(now);
    const std::lock_guard lock(all_.mutex);
    int step_rows = 0;
    auto run = step.runs.begin();
    for (const messages::Segment& segment : step.segments) {
      int rows = 0;
      for (int i = 0; i < segment.runs; ++i) rows += run++->rows;
      all_.segment_rows.observe(rows);
      step_rows += rows;
    }
    all_.step_rows.observe(step_rows);
    all_.step_requests.observe(step.runs.size());
    all_.step_segments.observe(step.segments.size());
  }

  void on_stage(const StageChange& change, Time now) {
    const auto found = requests_.find(change.ticket);
    if (found == requests_.end()) return;
    Watched& request = found->second;
    const bool runs = change.stage == Stage::kRunning;
    if (std::exchange(request.running, runs) == runs) return;
    if (!runs) {
      ++request.preemptions;
      return log_request(spdlog::level::debug, request.trace, "preempted on replica {}", own_->label);
    }
    request.waiting_since = now;
    for (const messages::AdapterChoice& choice : request.adapters) {
      const auto load = std::ranges::find_if(
          loads_, [&](const auto& entry) { return entry.second.digest == choice.digest; });
      if (load != loads_.end()) {
        load->second.waiters.push_back(change.ticket);
      } else {
        const std::lock_guard lock(all_.mutex);
        ++all_.pool_hits;
      }
    }
  }

  Metrics::State& all_;
  std::list<ReplicaFigures>::iterator own_;
  std::unordered_map<Ticket, Watched> requests_;
  std::map<messages::ResidentId, Load> loads_;  // Those under way.
  std::deque<Time> steps_sent_;
  Time last_result_;
};

ReplicaMeter::ReplicaMeter(Metrics& metrics, const std::string& replica)
    : state_(std::make_unique<State>(*metrics.state_, replica)) {}

ReplicaMeter::~ReplicaMeter() = default;

void ReplicaMeter::on_request(const Request& request) { state_->on_request(request); }

void ReplicaMeter::on_withdraw(Ticket ticket) { state_->forget(ticket); }

void ReplicaMeter::on_reply(const messages::Message& from_worker, Time now) {
  if (std::holds_alternative<messages::StepResult>(from_worker)) state_->on_result(now);
  if (const auto* placed = std::get_if<messages::AdapterPlaced>(&from_worker))
    state_->on_placed(*placed, now);
}

void ReplicaMeter::on_actions(const std::vector<messages::Message>& to_worker, Report& report, Time now) {
  for (const messages::Message& message : to_worker) state_->on_sent(message, now);
  state_->on_report(report, now);
}

}  // namespace lorafleet::scheduler
