// Lets activated LoRAs share the base's work on one context: one request computes it while the others wait,
// and they then take its pages from the prefix cache.
#pragma once

#include <unordered_set>

#include "scheduler/batcher/step_builder.h"

namespace lorafleet::scheduler {

class SharedContexts {
 public:
  explicit SharedContexts(int page_tokens) : page_tokens_(page_tokens) {}

  // Whether another request is computing its first page after those that are cached.
  bool must_wait(const Request& request, PrefixKeys& keys, int cached_pages) const;
  void on_admitted(Admission& admission);
  void on_computed(Admission& admission, int positions);
  void on_left(Admission& admission);

 private:
  int page_tokens_;
  std::unordered_multiset<std::string> being_computed_;
};

}  // namespace lorafleet::scheduler
