// One client's request to the scheduler's jobs, which may take many calls.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "gateway/api/call.h"
#include "messages/jobs.h"

namespace lorafleet::gateway {

inline constexpr int kMinFileLifetimeS = 3600;
inline constexpr int kMaxFileLifetimeS = 30 * 24 * 3600;

// It is owned by the one callback that it waits for, so it ends when the client or the link does.
class JobClient : public std::enable_shared_from_this<JobClient> {
 public:
  using Answer = messages::jobs::Answer;
  using Then = std::function<void(Relay&, const Answer&)>;

  JobClient(const Services& given, const Call& call)
      : services(given),
        exchange(call.exchange),
        tenant(call.caller.tenant),
        by_operator(call.caller.role == Role::kOperator) {}
  JobClient(const JobClient&) = delete;
  JobClient& operator=(const JobClient&) = delete;
  ~JobClient();  // NOLINT(bugprone-exception-escape): only if memory has run out.

  // From any thread. `then` runs on the relay's. A refusal, and whatever `then` throws, goes to the client.
  void ask(messages::jobs::Call::Body body, const Then& then);
  void answer_with(messages::jobs::Call::Body body, std::string (*json)(const Answer&));
  // A stream that has begun is left unfinished instead, which closes its connection.
  void fail(const std::exception& error) const;

  const Services& services;
  const std::shared_ptr<http::Exchange> exchange;
  const std::string tenant;
  const bool by_operator;
  std::string unfinished;  // An upload or a draft, which is discarded if it is still set at the end.
  bool streaming = false;

 private:
  void send(const std::string& call, const Then& then, int retries);
};

// The id that follows `prefix` in the path, and what follows that. Throws a 404 if it cannot be one.
std::pair<std::string, std::string> split_path(const Call& call, std::string_view prefix);
[[noreturn]] void throw_no_route(const Call& call);

// A job's `metadata` as JSON; empty if it has none.
std::string read_metadata(const Field& metadata);
messages::jobs::Page page_of(const Call& call, int usual_limit, int max_limit);

}  // namespace lorafleet::gateway
