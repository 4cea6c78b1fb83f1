// Batch jobs as the scheduler keeps them. It takes calls and the time, and returns replies; it blocks on the
// disk, but has no thread, socket or clock.
#pragma once

#include <filesystem>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "scheduler/jobs/drafts.h"
#include "scheduler/jobs/leases.h"

namespace lorafleet::scheduler {

class JobService {
 public:
  using Epoch = messages::Epoch;

  // The caller has locked `data_dir`. If the jobs in it are damaged, every call gets a 503. Throws
  // InputError if a later release wrote them.
  JobService(const std::filesystem::path& data_dir, DiskRoom& room);

  const JobBoard& board() const { return board_; }

  void on_call(Epoch gateway, const messages::ServiceCall& call, int64_t now_s);
  void on_gateway_down(Epoch gateway);
  // Expires, ends and deletes, a little at a time so that calls come between. Returns whether there may be
  // more to do now.
  bool tidy(int64_t now_s);

  // From any thread. `backup` is a folder with a jobs.sqlite and its inputs.
  void restore(const std::filesystem::path& backup);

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
  void record(Epoch gateway, const messages::jobs::Commit& commit, int64_t now_s);
  void follow_book();
  void require_parts() const;

  struct Parts {
    Parts(const std::filesystem::path& data_dir, JobBoard& board, DiskRoom& room)
        : database(data_dir / kJobsFile),
          files(database, data_dir / kInputsFolder, room),
          leases(database, files, board, room) {}

    JobDatabase database;
    JobFiles files;
    JobBook book{database, files};
    JobDrafts drafts{database, files, book};
    Leases leases;
  };

  std::mutex mutex_;  // For restore().
  DiskRoom& room_;
  JobBoard board_;
  std::unique_ptr<Parts> parts_;  // Null if the jobs cannot be read.
  std::vector<std::pair<Epoch, messages::CallReply>> replies_;
  bool behind_ = false;     // Leases and the board have yet to see a change in the book.
  std::string tidy_error_;  // The last, which is logged once.
};

}  // namespace lorafleet::scheduler
