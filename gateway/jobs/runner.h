// Leases the lines of jobs from the scheduler, runs them as background requests, and commits their results.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>

#include "base/threads/task_queue.h"
#include "gateway/api/call.h"
#include "http/outbox.h"
#include "messages/jobs.h"

namespace lorafleet::gateway {

// But for start(), it runs on the relay's thread. It must live until `job_tasks` and the link have stopped.
class JobRunner {
 public:
  explicit JobRunner(const Services& services) : services_(services) {}

  void start();

 private:
  using Line = messages::jobs::LeasedLine;
  using Result = messages::jobs::Result;

  struct Attempt {
    Line line;  // Without its text.
    std::shared_ptr<http::Outbox> reply;
  };

  void on_tick(Relay& relay, Time now);
  void ask_for_lines(Relay& relay, Time now);
  void on_lines(messages::jobs::Answer answer);
  void run(Line line);
  void on_reply(uint64_t attempt);
  void commit(const Relay& relay);
  void send_commit(Relay& relay, Time now);
  messages::jobs::Commit next_commit();
  void drop(const std::optional<std::string>& job);  // One, or all.

  const Services& services_;
  bool asking_ = false;
  std::optional<Line> arriving_;  // A long one.
  std::map<uint64_t, Attempt> attempts_;
  uint64_t last_attempt_ = 0;
  // Lines that met a 429 or a 503. They keep their leases until the next tick, which paces the retries.
  std::vector<Result> resting_;
  std::deque<Result> results_;
  size_t taken_bytes_ = 0;                        // Of the first of `results_`.
  std::optional<messages::jobs::Commit> commit_;  // Until it is stored.
  bool committing_ = false;
  bool refused_ = false;  // The last try of `commit_` was.
  TaskQueue ticker_;
};

}  // namespace lorafleet::gateway
