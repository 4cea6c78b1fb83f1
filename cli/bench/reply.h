// Follows one streamed completion: when its tokens came, and whether it is what was asked for.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/bench/workload.h"
#include "http/stream_client.h"

namespace lorafleet::cli::bench {

// Times are seconds from the start of the run.
struct Outcome {
  std::optional<int> adapter;
  double sent_s = 0;
  double ended_s = 0;
  std::vector<double> token_times_s;  // Of each event that carried tokens. Empty only after a failure.
  int64_t tokens_in = 0;
  int64_t cached_tokens = 0;
  int64_t tokens_out = 0;
  std::string failure;  // Empty if it succeeded.
};

class Reply {
 public:
  Reply(const Request& request, double now_s);

  // Throws InputError if the event is an error, or no completion chunk.
  void read_event(std::string_view data, double now_s);
  Outcome conclude(const http::StreamEnd& end, double now_s);

 private:
  void count_tokens();
  std::string find_failure(const http::StreamEnd& end) const;

  Outcome outcome_;
  int tokens_asked_;
  std::optional<int64_t> tokens_reported_;
  std::optional<double> bare_finish_s_;  // Of an event with a finish reason and no text.
  bool finished_ = false;
};

}  // namespace lorafleet::cli::bench
