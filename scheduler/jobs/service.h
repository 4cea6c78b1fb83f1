// Batch jobs as the scheduler keeps them. It takes calls and the time, and returns replies; it blocks on the
// disk, but has no thread, socket or clock.
#pragma once

#include <filesystem>
#include <utility>
#include <vector>

#include "scheduler/jobs/drafts.h"
#include "scheduler/jobs/leases.h"

namespace lorafleet::scheduler {

class JobService {
 public:
  using Epoch = messages::Epoch;

  // The caller has locked `data_dir`. Throws InputError if the jobs in it cannot be read.
  explicit JobService(const std::filesystem::path& data_dir);

  const JobBoard& board() const { return board_; }

  void on_call(Epoch gateway, const messages::ServiceCall& call, int64_t now_s);
  void on_gateway_down(Epoch gateway);
  // Expires, ends and deletes, a little at a time so that calls come between. Returns whether there may be
  // more to do now.
  bool tidy(int64_t now_s);

  // Call it after any event.
  std::vector<std::pair<Epoch, messages::CallReply>> take_replies();

 private:
  struct Origin {
    Epoch gateway = {};
    messages::CallId call = {};
    const std::string& tenant;
    int64_t now_s = 0;
  };

  // Nothing if the answer comes later.
  std::optional<messages::jobs::Answer> answer(const Origin& origin, const messages::jobs::Call::Body& body);
  messages::jobs::Answer obey(const Origin& origin, const messages::jobs::Command& command);
  void follow_book();

  JobBoard board_;
  JobDatabase database_;
  JobFiles files_;
  JobBook book_{database_, files_};
  JobDrafts drafts_{database_, files_, book_};
  Leases leases_{database_, files_, board_};
  std::vector<std::pair<Epoch, messages::CallReply>> replies_;
  bool behind_ = false;     // Leases and the board have yet to see a change in the book.
  std::string tidy_error_;  // The last, which is logged once.
};

}  // namespace lorafleet::scheduler
