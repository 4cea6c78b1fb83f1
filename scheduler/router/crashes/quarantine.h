// The adapters and requests that a tenant may not use for a while, because they crashed a worker alone.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "messages/requests.gen.h"
#include "scheduler/request.h"

namespace lorafleet::scheduler {

// A client may come back later, but a job should not try its line again.
inline int status_in_quarantine(const messages::Submit& submit) { return submit.background ? 400 : 503; }

class Quarantine {
 public:
  void add_adapter(const std::string& tenant, const std::string& digest, Time until);
  // Bars that tenant's requests with the same prompt, adapters and constraint.
  void add_request(const messages::Submit& submit, Time until);

  // Why the request may not run, if it may not.
  std::optional<std::string> objection_to(const messages::Submit& submit, Time now) const;
  bool holds_for_anyone(const std::string& digest) const;

  void expire(Time now);
  std::optional<Time> next_expiry() const;
  std::vector<messages::Quarantined> list() const;

 private:
  using Entries = std::map<std::pair<std::string, std::string>, Time>;

  Entries adapters_;  // By tenant and digest.
  Entries requests_;  // By tenant and hash.
};

}  // namespace lorafleet::scheduler
