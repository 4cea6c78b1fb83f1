// Lets the choices of one prompt share its prefill: one computes it while the others wait, and they then take
// its full pages from the prefix cache and a copy of its last. With delta nets they take a snapshot of the
// state instead, and compute the few rows after it.
#pragma once

#include <span>
#include <unordered_set>
#include <vector>

#include "scheduler/batcher/step_builder.h"
#include "scheduler/memory/pool.h"

namespace lorafleet::scheduler {

class SharedPrompts {
 public:
  explicit SharedPrompts(int page_tokens) : page_tokens_(page_tokens) {}

  bool must_wait(const Request& request) const { return being_computed_.contains(request.shared_prompt()); }
  // The pages to copy after those `cached`, one a cache group; or none.
  std::vector<int> last_pages_for(const Request& request, PrefixKeys& keys, std::span<const PageTable> cached,
                                  const Pool& pool) const;

  void on_admitted(Admission& admission);
  void on_computed(Admission& admission, int positions, Pool& pool);
  void on_left(Admission& admission);

 private:
  int last_page_of(const Request& request) const { return (request.submit.prompt_length - 1) / page_tokens_; }

  int page_tokens_;
  std::unordered_set<messages::RequestId> being_computed_;
};

}  // namespace lorafleet::scheduler
