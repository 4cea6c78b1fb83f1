// There are two places: where the prompt parts from an earlier one, as after a system prompt or before an
// invocation; and near its end, for the next turn, the other choices, and the request itself if it is
// preempted.
#include "scheduler/batcher/snapshots.h"

#include "scheduler/memory/prefix_match.h"

namespace lorafleet::scheduler {
namespace {

// A chat's next turn may word the opening of the answer differently, as when it leaves out the reasoning.
constexpr int kUnsettledTokens = 8;
// Fewer are computed faster than the step that a snapshot adds.
constexpr int kLeastSavedTokens = 32;

}  // namespace

void plan_snapshots(Admission& admission, int kv_end, const Capacity& capacity, Pool& pool, int spare_pages) {
  const int page_tokens = capacity.replica.page_tokens;
  const int last = (admission.request.length() - kUnsettledTokens) / page_tokens * page_tokens;
  int before = admission.scheduled;
  const int context_end = admission.request.submit.adapters_from / page_tokens;
  for (const int position : {std::min((context_end > 0 ? context_end : kv_end) * page_tokens, last), last}) {
    if (position - before < kLeastSavedTokens || pool.room() < capacity.state_pages + spare_pages) continue;
    std::vector<int> pages(capacity.state_pages);
    for (int& page : pages) page = pool.take_kv_page();
    admission.reservation.snapshots.push_back({position, std::move(pages)});
    before = position;
  }
}

void publish_snapshots(Admission& admission, int positions, const Capacity& capacity, Pool& pool) {
  std::vector<Snapshot>& snapshots = admission.reservation.snapshots;
  for (; !snapshots.empty() && snapshots.front().position < positions; snapshots.erase(snapshots.begin())) {
    const auto& [position, pages] = snapshots.front();
    const int end = position / capacity.replica.page_tokens;
    for (int index = 0; index < std::ssize(pages); ++index)
      pool.publish_prefix(state_key(capacity, admission.keys, admission.request.submit.tokens, end, index),
                          pages[index]);
    pool.release(pages, {});
  }
}

}  // namespace lorafleet::scheduler
