// Asks the scheduler whether a request is within its tenant's limits, since those hold across all gateways.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "gateway/api/error.h"
#include "gateway/tenants/origin.h"
#include "messages/frame.h"

namespace lorafleet::gateway {

class Generation;
struct GenerationRequest;

// Lowers an open-ended request's max_tokens to what one minute's allowance holds. Throws a 400 for a request
// that asks for more, since no wait would help it.
void fit_to_token_limit(GenerationRequest& request, const Caller& caller);

// The tenants that may send no request for a while, so that theirs are refused before they are read. For any
// thread.
class Bars {
 public:
  void add(const Caller& caller, Time until, const std::string& reason);
  std::optional<ApiError> objection_to(const Caller& caller, Time now) const;

 private:
  struct Bar {
    std::optional<int64_t> requests_per_minute;  // It holds only under the limit that caused it.
    Time until;
    std::string reason;
  };

  mutable std::mutex mutex_;
  std::unordered_map<std::string, Bar> bars_;
};

// An interactive request is refused at once. A tenant's lines of jobs wait, and ask one at a time.
class Permits {
 public:
  struct Verdict {
    std::shared_ptr<Generation> generation;
    std::optional<ApiError> refusal;
  };

  explicit Permits(std::function<void(messages::Message)> send) : send_(std::move(send)) {}

  static bool are_needed_by(const Caller& caller);
  void ask(const std::shared_ptr<Generation>& generation, Time now);
  std::optional<Verdict> on_reply(const messages::PermitReply& reply, Time now);
  void give_back(const Generation& generation);  // Whether it has one or not.
  void on_link_up();
  // Returns the lines that are to be tried again later, under the limits of that time.
  std::vector<Verdict> tick(Time now);

  const Bars& bars() const { return bars_; }

 private:
  enum class State : uint8_t { kInLine, kAsked, kGranted };
  struct Permit {
    std::shared_ptr<Generation> generation;
    messages::AskPermit question;
    State state = State::kInLine;
    Time since;
  };
  struct JobLines {
    std::deque<messages::RequestId> waiting;  // The first may have asked. Others may have ended.
    Time ask_again;
  };

  void ask_for_first_line(const std::string& tenant);

  std::function<void(messages::Message)> send_;
  std::unordered_map<messages::RequestId, Permit> permits_;
  std::map<std::string, JobLines> lines_;
  Bars bars_;
};

}  // namespace lorafleet::gateway
