// Which gateway runs which line. None of it is stored: after a restart, every line without a result is free.
#pragma once

#include <map>

#include "scheduler/jobs/book.h"

namespace lorafleet::scheduler {

class Leases {
 public:
  using Epoch = messages::Epoch;

  Leases(JobDatabase& database, const JobFiles& files, JobBoard& board, const DiskRoom& room)
      : database_(database), files_(files), board_(board), room_(room) {}

  // Leases on any other job end, and their gateways are told.
  void set_jobs(std::vector<RunningJob> running);

  void wait(Epoch gateway, messages::CallId call, const messages::jobs::Lease& lease);
  void on_gateway_down(Epoch gateway);

  // The results that `commit` completes, of lines that the gateway holds.
  std::vector<FinishedLine> gather(Epoch gateway, const messages::jobs::Commit& commit);
  // Once those are stored.
  void settle(Epoch gateway, const messages::jobs::Commit& commit);

  struct Grant {
    Epoch gateway = {};
    messages::CallId call = {};
    messages::jobs::Answer answer;
  };
  // Answers the waiting gateways that there is something for.
  std::vector<Grant> grant();

 private:
  struct Held {
    Epoch gateway = {};
    std::string tenant;
    int64_t choice = 0;
    int64_t bytes = 0;
    std::string result;  // As much as has come.
  };
  struct Open {
    RunningJob job;
    // The line that was last leased. One that comes back waits for the next pass, so it holds up no other.
    int64_t choice = 0;
    int64_t line = 0;
    std::map<int64_t, Held> held;
  };
  // A line, and what is left to send of it.
  struct Sending {
    messages::jobs::LeasedLine line;
    std::string file;
    int64_t offset = 0;
    int64_t left = 0;
  };
  struct Load {
    int lines = 0;
    int64_t bytes = 0;
  };
  struct Holder {
    std::optional<messages::CallId> call;
    messages::jobs::Lease lease;
    Load load;
    std::map<std::string, Load> by_tenant;
    std::optional<Sending> sending;
    std::vector<std::string> dropped_jobs;
  };

  void fill(Epoch gateway, Holder& holder, messages::jobs::Answer& answer);
  bool may_take(const Holder& holder, const std::string& tenant) const;
  Open* next_job(const Holder& holder);
  void lease_next(Open& open, Epoch gateway, Holder& holder);
  messages::jobs::LeasedLine next_piece(Sending& sending, int64_t room) const;
  Held* find(Epoch gateway, const messages::jobs::Result& result);
  void release(const Held& held);

  JobDatabase& database_;
  const JobFiles& files_;
  JobBoard& board_;
  const DiskRoom& room_;
  std::map<int64_t, Open> jobs_;  // The oldest first.
  std::map<std::string, int64_t> numbers_;
  std::map<Epoch, Holder> holders_;
  int tenants_ = 0;  // With a job that runs.
};

}  // namespace lorafleet::scheduler
