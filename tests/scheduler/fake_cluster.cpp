// A step takes 5 ms and 0.1 ms a row, and an adapter's load 20 ms.
#include "tests/scheduler/fake_cluster.h"

#include <gtest/gtest.h>

namespace lorafleet::scheduler {
namespace {

using namespace std::chrono_literals;
using messages::Epoch;

constexpr Epoch kGateway{1};

}  // namespace

FakeCluster::FakeCluster(std::vector<std::string> digests) : digests_(std::move(digests)) { start_router(); }

void FakeCluster::start_router() {
  router_.emplace(RouterLimits{.vocab = kFakeVocab, .max_model_len = 1024, .max_waiting_requests = 10000});
  StoreChange change;
  for (const std::string& digest : digests_) {
    change.content.push_back({digest, fake_request(0, 0, 0, {digest}).adapter_sizes.front()});
    change.names.added.push_back(
        {.name = digest, .versions = {{.number = 1, .digest = digest}}, .active = 1});
  }
  router_->on_store_change(change, now_);
  router_->on_gateway_up(kGateway);
}

void FakeCluster::join(const Capacity& capacity) {
  const Epoch epoch{++epochs_};
  auto replica = std::make_unique<FakeReplica>(capacity);
  replica->on_report = [this, epoch](const Report& report) { reports_.emplace_back(epoch, report); };
  workers_.emplace(epoch, Worker{capacity, std::move(replica)});
  router_->on_replica_up(epoch, capacity, {}, now_);
  settle();
}

void FakeCluster::kill(size_t index) {
  router_->on_replica_down(workers_.extract(std::next(workers_.begin(), index)).key(), now_);
  settle();
}

void FakeCluster::restart_scheduler() {
  const std::map<Epoch, Worker> earlier = std::exchange(workers_, {});
  start_router();
  for (const auto& [id, stream] : streams) {
    if (stream.ends > 0 || stream.cancelled) continue;
    messages::Submit resumed = stream.request.submit;
    resumed.tokens.insert(resumed.tokens.end(), stream.generated.begin(), stream.generated.end());
    resumed.resumed = true;
    router_->on_submit(kGateway, resumed, now_);
  }
  for (const auto& [epoch, worker] : earlier) join(worker.capacity);
}

void FakeCluster::submit(const Request& request) {
  streams[request.submit.id] = {.request = request, .arrival = now_};
  router_->on_submit(kGateway, request.submit, now_);
  settle();
}

void FakeCluster::submit_to(size_t index, const Request& request) {
  routed_ = false;
  streams[request.submit.id] = {.request = request, .arrival = now_};
  FakeReplica& replica = *std::next(workers_.begin(), index)->second.replica;
  replica.now = now_;
  replica.add(request);
  settle();
}

void FakeCluster::cancel(messages::RequestId id) {
  streams.at(id).cancelled = true;
  router_->on_cancel(kGateway, id, now_);
  settle();
}

void FakeCluster::settle() {
  do {
    for (auto& [epoch, report] : std::exchange(reports_, {})) {
      if (routed_) {
        router_->on_report(epoch, std::move(report), now_);
        continue;
      }
      for (const TicketProgress& one : report.progress) on_progress(one.progress);
    }
    Router::Actions actions = router_->take_actions();
    if (const auto tick = actions.next_tick; tick && !events_.contains(*tick))
      events_.emplace(*tick, [this] { router_->on_tick(now_); });
    for (const auto& [epoch, order] : actions.to_batchers) {
      FakeReplica& replica = *workers_.at(epoch).replica;
      replica.now = now_;
      if (const auto* request = std::get_if<Request>(&order)) replica.add(*request);
      if (const auto* withdraw = std::get_if<Withdraw>(&order)) replica.cancel(withdraw->ticket);
    }
    for (const auto& [gateway, message] : actions.to_gateways) {
      if (const auto* tokens = std::get_if<messages::Tokens>(&message)) {
        for (const messages::Progress& progress : tokens->requests) on_progress(progress);
      } else if (const auto* failure = std::get_if<messages::Failure>(&message)) {
        streams.at(failure->id).failure = failure->status;
        ++streams.at(failure->id).ends;
      }
    }
  } while (!reports_.empty());
  for (auto& [epoch, worker] : workers_) keep_busy(epoch, worker);
}

void FakeCluster::keep_busy(Epoch epoch, Worker& worker) {
  const auto later = [&](Time::duration time, bool Worker::* busy, bool (FakeReplica::*end)()) {
    worker.*busy = true;
    events_.emplace(now_ + time, [this, epoch, busy, end] {
      const auto alive = workers_.find(epoch);
      if (alive == workers_.end()) return;
      alive->second.*busy = false;
      alive->second.replica->now = now_;
      (*alive->second.replica.*end)();
    });
  };
  if (const int rows = worker.replica->rows_of_next_step(); rows > 0 && !worker.stepping)
    later(5ms + rows * 100us, &Worker::stepping, &FakeReplica::end_step);
  if (worker.replica->has_copy() && !worker.copying) later(20ms, &Worker::copying, &FakeReplica::end_copy);
}

void FakeCluster::on_progress(const messages::Progress& progress) {
  Stream& stream = streams.at(progress.id);
  EXPECT_EQ(progress.position, stream.request.length() + std::ssize(stream.generated));
  if (!stream.first_token) stream.first_token = now_;
  for (const model::ScoredToken& scored : progress.tokens) stream.generated.push_back(scored.token);
  stream.ends += static_cast<int>(progress.finish != messages::Finish::kNone);
}

void FakeCluster::run_next_event() {
  auto event = events_.extract(events_.begin());
  now_ = event.key();
  event.mapped()();
  settle();
}

void FakeCluster::run_for(std::chrono::milliseconds time) {
  const Time end = now_ + time;
  while (!events_.empty() && events_.begin()->first <= end) run_next_event();
  now_ = end;
}

void FakeCluster::run_until_idle() {
  while (!events_.empty()) run_next_event();
}

}  // namespace lorafleet::scheduler
