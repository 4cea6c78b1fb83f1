// The durable record of jobs: how one gains results, and ends.
#pragma once

#include <optional>
#include <span>
#include <utility>

#include "scheduler/jobs/board.h"
#include "scheduler/jobs/files.h"

namespace lorafleet::scheduler {

// What leasing needs of a job that runs.
struct RunningJob {
  int64_t number = 0;
  std::string id;
  std::string tenant;
  std::string endpoint;
  int64_t file = 0;
  std::string file_id;
  int64_t open_lines = 0;
};

// A whole result, and where its line waits.
struct FinishedLine {
  int64_t job = 0;
  std::string tenant;
  int64_t choice = 0;
  int64_t number = 0;
  bool failed = false;
  std::string text;
  messages::jobs::TokenCounts tokens;
};

// Another tenant's job is one that does not exist: both throw NotFoundError.
class JobBook {
 public:
  using Answer = messages::jobs::Answer;
  using Job = messages::jobs::Job;

  JobBook(JobDatabase& database, JobFiles& files) : database_(database), files_(files) {}

  Job find(const std::string& tenant, const std::string& id);
  Answer list(const std::string& tenant, const messages::jobs::Page& page);
  Job cancel(const std::string& tenant, const std::string& id, int64_t now_s);

  // All or none. A line that has a result keeps it.
  void record(std::span<const FinishedLine> lines, int64_t now_s);

  // Stops jobs whose time is up, and does a little of ending those that have stopped. Returns whether there
  // may be more to do.
  bool tidy(int64_t now_s);

  // Lets go of the adapter versions that a job holds. Call it within a transaction.
  void unpin(int64_t number);

  void note_change() { changed_ = true; }
  // Whether a job has changed its status since this was last asked.
  bool take_changed() { return std::exchange(changed_, false); }
  std::vector<RunningJob> running();
  void post_to(JobBoard& board);

 private:
  Job job_of(const JobDatabase::Rows& row);
  void add_result(const FinishedLine& line);
  void wind_down(int64_t number, messages::jobs::Status status, int64_t now_s);
  void end_if_whole(int64_t number, messages::jobs::Status status, int64_t now_s);

  JobDatabase& database_;
  JobFiles& files_;
  bool changed_ = true;
};

constexpr int64_t stored(messages::jobs::Status status) { return static_cast<int64_t>(status); }

}  // namespace lorafleet::scheduler
