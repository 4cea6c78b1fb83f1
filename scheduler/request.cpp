// When a request is finished, and what its rows cost.
#include "scheduler/request.h"

#include <algorithm>

namespace lorafleet::scheduler {

messages::Finish Request::finish() const {
  const std::vector<model::Token>& stops = submit.sampling.stop_tokens;
  if (generated() > 0 && std::ranges::find(stops, submit.tokens.back()) != stops.end()) {
    return messages::Finish::kStop;
  }
  return !scoring() && generated() >= submit.max_tokens ? messages::Finish::kLength : messages::Finish::kNone;
}

int Request::row_groups() const {
  int groups = 0;
  for (const AdapterSize& size : adapter_sizes) groups += size.max_groups;
  return groups;
}

}  // namespace lorafleet::scheduler
