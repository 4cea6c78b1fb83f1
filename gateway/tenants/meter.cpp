// Keeps each request's counts until the scheduler has their final values.
#include "gateway/tenants/meter.h"

#include <spdlog/spdlog.h>

#include <utility>

namespace lorafleet::gateway {

void Meter::record(const messages::RequestUsage& usage, State state) {
  auto entry = entries_.find(usage.id);
  if (entry == entries_.end()) {
    if (usage.row.counts == messages::UsageCounts{}) return;
    const bool full = entries_.size() >= max_requests_;
    if (!std::exchange(overflowed_, full) && full)
      spdlog::error("the usage of {} requests is not stored yet, so that of later ones is lost",
                    entries_.size());
    if (full) return;
    entry = entries_.emplace(usage.id, Entry{.row = usage.row}).first;
  }
  Entry& kept = entry->second;
  kept.row.counts = higher_of(kept.row.counts, usage.row.counts);
  if (std::exchange(kept.state, state) != State::kRunning) --ended_;
  if (state != State::kRunning) ++ended_;
  forget_if_stored(entry);
}

messages::UsageReport Meter::report() const {
  messages::UsageReport report{.settled = settled_};
  for (const auto& [id, entry] : entries_) {
    if (entry.row.counts != entry.stored) report.requests.push_back({id, entry.row});
    if (report.requests.size() == kMaxReportedRequests) break;
  }
  return report;
}

void Meter::on_stored(const messages::UsageReport& report) {
  settled_.erase(settled_.begin(), settled_.begin() + std::ssize(report.settled));
  for (const messages::RequestUsage& usage : report.requests) {
    const auto entry = entries_.find(usage.id);
    entry->second.stored = usage.row.counts;
    forget_if_stored(entry);
  }
}

void Meter::forget_if_stored(Entries::iterator entry) {
  const Entry& kept = entry->second;
  if (kept.state == State::kRunning || kept.row.counts != kept.stored) return;
  if (kept.state == State::kEnded) settled_.push_back(entry->first);
  entries_.erase(entry);
  --ended_;
}

}  // namespace lorafleet::gateway
