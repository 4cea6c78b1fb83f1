// The requests and adapters that a tenant may not use for a while, because they crashed workers alone.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "messages/requests.gen.h"
#include "scheduler/request.h"

namespace lorafleet::scheduler {

// So a client may come back later, and a job's line waits.
inline constexpr int kStatusInQuarantine = 503;

class Quarantine {
 public:
  // Bars that tenant's requests with the same prompt, adapters and constraint. If `adapters_may_be_cause`, an
  // adapter that another barred request has too is barred whole.
  void add(const messages::Submit& submit, bool adapters_may_be_cause, Time until);
  // Returns how many entries it has ended.
  size_t lift(const messages::LiftQuarantine& call);

  // Why the request may not run, if it may not.
  std::optional<std::string> objection_to(const messages::Submit& submit, Time now) const;
  bool holds_for_anyone(const std::string& digest) const;

  void expire(Time now);
  std::optional<Time> next_expiry() const;
  std::vector<messages::Quarantined> list(Time now) const;

 private:
  struct Entry {
    std::string tenant;
    std::string request;               // Its hash. Empty for a whole adapter.
    std::vector<std::string> digests;  // Of the adapters that may be the cause.
    Time until;

    bool has(const std::string& digest) const;
  };

  std::vector<Entry> entries_;
};

}  // namespace lorafleet::scheduler
