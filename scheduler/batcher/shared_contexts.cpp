// A context is the full pages before an invocation.
#include "scheduler/batcher/shared_contexts.h"

namespace lorafleet::scheduler {
namespace {

// An interactive request never waits for a line of a job.
std::string context_key(const Request& request, PrefixKeys& keys, int page) {
  return keys.of_page(page, 0, request.submit.tokens) + (request.submit.background ? " job" : "");
}

}  // namespace

bool SharedContexts::must_wait(const Request& request, PrefixKeys& keys, int cached_pages) const {
  return cached_pages < request.submit.adapters_from / page_tokens_ && !request.scoring() &&
         being_computed_.contains(context_key(request, keys, cached_pages));
}

void SharedContexts::on_admitted(Admission& admission) {
  const Request& request = admission.request;
  for (int page = admission.pages_offered; page < request.submit.adapters_from / page_tokens_; ++page)
    being_computed_.insert(admission.context_keys.emplace_back(context_key(request, admission.keys, page)));
}

// A snapshot of a state reaches the cache only with the run after it.
void SharedContexts::on_computed(Admission& admission, int positions) {
  if (positions > admission.request.submit.adapters_from) on_left(admission);
}

void SharedContexts::on_left(Admission& admission) {
  for (const std::string& key : std::exchange(admission.context_keys, {}))
    being_computed_.erase(being_computed_.find(key));
}

}  // namespace lorafleet::scheduler
