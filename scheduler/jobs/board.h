// What the rest of the scheduler may know of jobs, from any thread and without waiting for the disk.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <unordered_set>

namespace lorafleet::scheduler {

class JobBoard {
 public:
  std::atomic<int64_t> open_lines = 0;        // Those of running jobs that have no result yet.
  std::atomic<uint64_t> completed_lines = 0;  // These three count from the scheduler's start.
  std::atomic<uint64_t> failed_lines = 0;     // Of lines that ran; not those that a job's end left out.
  std::atomic<uint64_t> retried_lines = 0;

  // By the API's names. Every status that a job can have is there.
  std::map<std::string, int64_t> jobs_by_status() const {
    const std::lock_guard lock(mutex_);
    return jobs_by_status_;
  }

  // Whether a job needs that adapter's content, whatever has become of its name.
  bool pins(const std::string& digest) const {
    const std::lock_guard lock(mutex_);
    return !digests_ || digests_->contains(digest);
  }

  void post(std::map<std::string, int64_t> jobs_by_status, std::unordered_set<std::string> digests) {
    const std::lock_guard lock(mutex_);
    jobs_by_status_.swap(jobs_by_status);
    digests_ = std::move(digests);
  }

 private:
  mutable std::mutex mutex_;
  std::map<std::string, int64_t> jobs_by_status_;
  std::optional<std::unordered_set<std::string>> digests_;  // Unknown if the jobs cannot be read.
};

}  // namespace lorafleet::scheduler
