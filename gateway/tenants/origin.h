// Where a completion or chat request comes from, and what it has used: all that the relay needs to charge it.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "gateway/api/error.h"
#include "gateway/tenants/caller.h"
#include "messages/requests.gen.h"

namespace lorafleet::gateway {

class ByteBudget;
class Field;
class RequestLog;
struct Call;

using Time = std::chrono::steady_clock::time_point;

struct Origin {
  Caller caller;
  std::string trace;
  bool background = false;
  std::optional<Time> deadline;
  std::shared_ptr<RequestLog> log;  // This and the next may be null.
  std::shared_ptr<ByteBudget> replies;
};

// Tokens that the gateway has received. A prompt counts once, from when the first of its choices answers.
struct Tally {
  int64_t prompt = 0;
  int64_t cached = 0;
  int64_t generated = 0;
  bool operator==(const Tally&) const = default;
};

// Reads `deadline_ms`. Throws a 403 for a `priority` that the caller may not ask for.
Origin read_origin(const Call& call, const Field& body);

// The deadline becomes the time that is left at `now`.
void stamp(messages::Submit& submit, const Origin& origin, Time now);

ApiError missed_deadline();

}  // namespace lorafleet::gateway
