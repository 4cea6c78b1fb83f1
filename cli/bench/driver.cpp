// The benchmark's loop: send what is due, then read until something else is.
#include "cli/bench/driver.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <ctime>
#include <memory>

#include "base/progress.h"

namespace lorafleet::cli::bench {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

// So that the progress bar moves while the server is silent.
constexpr double kMaxWaitS = 0.1;

class Driver {
 public:
  Driver(http::StreamClient& client, const Target& target, const Workload& workload)
      : client_(client), target_(target), workload_(workload) {}

  Run run(ProgressLine& bar) && {
    const std::clock_t cpu_at_start = std::clock();
    while (run_.outcomes.size() < workload_.requests.size()) {
      while (seconds_until_due() <= 0) send(workload_.requests[sent_++]);
      run_.peak_open = std::max(run_.peak_open, client_.open_streams());
      show_progress(bar);
      const Seconds patience(std::min(seconds_until_due(), kMaxWaitS));
      client_.poll(std::chrono::duration_cast<Clock::duration>(patience));
    }
    run_.duration_s = now_s();
    run_.client_cpu_s = static_cast<double>(std::clock() - cpu_at_start) / CLOCKS_PER_SEC;
    return std::move(run_);
  }

 private:
  void show_progress(ProgressLine& bar) const {
    const size_t ended = run_.outcomes.size();
    if (!bar.is_due(ended, workload_.requests.size())) return;
    bar.show_count(ended, workload_.requests.size(),
                   fmt::format(", {} open, {:.0f} s{}", client_.open_streams(), now_s(),
                               failed_ > 0 ? fmt::format(", {} failed", failed_) : ""));
  }

  double now_s() const { return Seconds(Clock::now() - start_).count(); }

  double seconds_until_due() const {
    if (sent_ == workload_.requests.size() || client_.open_streams() >= workload_.max_open) return kMaxWaitS;
    return workload_.requests[sent_].arrival_s - now_s();
  }

  void send(const Request& request) {
    std::string body = target_.body(request);
    const auto reply = std::make_shared<Reply>(request, now_s());
    const auto on_event = [this, reply](std::string_view data) { reply->read_event(data, now_s()); };
    const auto on_end = [this, reply](const http::StreamEnd& end) {
      run_.outcomes.push_back(reply->conclude(end, now_s()));
      if (!run_.outcomes.back().failure.empty()) ++failed_;
    };
    client_.post(std::move(body), {on_event, on_end});
  }

  http::StreamClient& client_;
  const Target& target_;
  const Workload& workload_;
  Clock::time_point start_ = Clock::now();
  size_t sent_ = 0;
  size_t failed_ = 0;
  Run run_;
};

}  // namespace

Run drive(http::StreamClient& client, const Target& target, const Workload& workload,
          std::string_view title) {
  ProgressLine bar(title);
  return Driver(client, target, workload).run(bar);
}

}  // namespace lorafleet::cli::bench
