// Paces reports, each of which costs the scheduler a sync.
#include "gateway/link/usage_reporter.h"

namespace lorafleet::gateway {
namespace {

// A killed gateway loses about this much usage: the first for finished requests, the second for running ones.
constexpr std::chrono::milliseconds kEndedEvery{100};
constexpr std::chrono::milliseconds kRunningEvery{1000};

}  // namespace

void Reporter::poll(Time now) {
  if (in_flight_) return;
  const Meter& meter = relay_.accounts().meter();
  const bool due = !flushes_.empty() || now - last_look_ >= kRunningEvery ||
                   (!failing_ && meter.has_ended_requests() && now - last_report_ >= kEndedEvery);
  if (!due) return;
  if (relay_.linked()) {
    last_look_ = now;
    if (messages::UsageReport report = meter.report(); report != messages::UsageReport{})
      return send(std::move(report), now);
  }
  for (const Relay::Done& done : std::exchange(flushes_, {})) done();
}

void Reporter::flush(Relay::Done done, Time now) {
  flushes_.push_back(std::move(done));
  poll(now);
}

void Reporter::send(messages::UsageReport report, Time now) {
  in_flight_ = true;
  last_report_ = now;
  messages::ServiceCall call{.service = messages::ServiceCall::Service::kUsage, .body = encode(report)};
  auto on_reply = [this, report = std::move(report),
                   flushes = std::exchange(flushes_, {})](const messages::CallReply& reply) {
    in_flight_ = false;
    failing_ = reply.status != 200;
    if (!failing_) relay_.accounts().meter().on_stored(report);
    if (!failing_ && report.requests.size() == Meter::kMaxReportedRequests) {
      flushes_.insert(flushes_.end(), flushes.begin(), flushes.end());
      last_look_ = {};
    } else {
      for (const Relay::Done& done : flushes) done();
    }
  };
  relay_.call(std::move(call), std::move(on_reply), now);
}

}  // namespace lorafleet::gateway
