// When a request is finished, and what its rows cost.
#include "scheduler/request.h"

#include <algorithm>

namespace lorafleet::scheduler {

size_t attached_bytes(const messages::Submit& submit) {
  size_t bytes = submit.constraint.text.size();
  for (const messages::Image& image : submit.images) bytes += image.file.size();
  return bytes;
}

messages::Finish Request::finish() const {
  if (pools()) return messages::Finish::kNone;  // Until its last row has run.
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
