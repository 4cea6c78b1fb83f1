// The usage that the scheduler has not stored yet.
#pragma once

#include <unordered_map>
#include <vector>

#include "messages/usage.h"

namespace lorafleet::gateway {

class Meter {
 public:
  static constexpr size_t kMaxReportedRequests = 2048;

  enum class State : uint8_t {
    kRunning,
    kEnded,
    kMayRunAgain,  // A job's line has ended. The scheduler keeps its id, so that a second run adds nothing.
  };

  // Requests pile up only while the scheduler serves them but cannot store usage, as on a full disk.
  explicit Meter(size_t max_requests = 500'000) : max_requests_(max_requests) {}

  void record(const messages::RequestUsage& usage, State state);

  // It changes nothing, so a report that gets no answer is simply made again.
  messages::UsageReport report() const;
  // With the latest report.
  void on_stored(const messages::UsageReport& report);

  bool has_ended_requests() const { return ended_ > 0; }

 private:
  struct Entry {
    messages::UsageRow row;
    messages::UsageCounts stored;
    State state = State::kRunning;
  };
  using Entries = std::unordered_map<uint64_t, Entry>;

  void forget_if_stored(Entries::iterator entry);

  size_t max_requests_;
  Entries entries_;
  std::vector<uint64_t> settled_;
  size_t ended_ = 0;
  bool overflowed_ = false;
};

}  // namespace lorafleet::gateway
