// Fair queuing on a virtual clock that counts rows.
#include "scheduler/batcher/fair_share.h"

#include <algorithm>
#include <optional>

namespace lorafleet::scheduler {
namespace {

// For this long after its last request, a lane is still expected to send another.
constexpr std::chrono::seconds kLaneMemory{10};
// A lane is backlogged when this many of its requests wait or are still in prefill. A prompt counts once
// more for each `long_prompt_rows`, since it takes as many steps as several requests do.
constexpr int kBacklog = 8;
constexpr int kLeastCreditRows = 512;

void survey(Lane& lane, int long_prompt_rows) {
  int backlog = static_cast<int>(lane.waiting.size());
  for (const auto& [place, admission] : lane.running) {
    const int rows = admission.open_rows();
    if (rows <= 1) continue;
    lane.prompt_rows += rows;
    if (!admission.request.interrupted()) backlog += 1 + admission.request.length() / long_prompt_rows;
  }
  lane.backlogged = backlog >= kBacklog;
}

}  // namespace

FairShare::FairShare(int max_rows) : credit_rows_(std::max(2 * max_rows, kLeastCreditRows)) {}

Lane& FairShare::lane_for(const messages::Submit& submit, Time now) {
  const auto [entry, added] = fair_share_.try_emplace({submit.background, submit.tenant});
  Lane& lane = entry->second;
  lane.background = submit.background;
  lane.share = submit.share;
  lane.last_active = now;
  if (added) lane.served = clock_of(lane) - credit_of(lane);
  return lane;
}

void FairShare::review(Time now) {
  std::erase_if(fair_share_, [now](const auto& entry) {
    return entry.second.empty() && now - entry.second.last_active > kLaneMemory;
  });
  order_.clear();
  for (auto& [key, lane] : fair_share_) {
    lane.prompt_rows = lane.owed_rows = 0;
    lane.backlogged = lane.throttled = false;
    if (lane.empty()) continue;
    lane.last_active = now;
    order_.push_back(&lane);
    if (fair_share_.size() > 1) survey(lane, credit_rows_);
  }
  if (fair_share_.size() <= 1) return;
  std::ranges::stable_sort(order_, {},
                           [](const Lane* lane) { return std::pair(lane->background, lane->served); });
  throttle();
}

// Lines of jobs make way for any interactive lane, and a backlog for a lane that has none.
void FairShare::throttle() {
  bool interactive = false;
  std::optional<double> lightest;
  for (const auto& [key, lane] : fair_share_) {
    if (lane.background) break;
    interactive = true;
    if (!lane.backlogged) lightest = std::min(lane.served, lightest.value_or(lane.served));
  }
  for (Lane* lane : order_) {
    lane->throttled = lane->background ? interactive : lane->backlogged && lightest;
    if (lane->background || !lane->throttled) continue;
    // A lead within the credit arises when a backlog starts. It does not show that the other lane is greedy.
    const double behind = (*lightest - lane->served) * lane->share - credit_rows_;
    lane->owed_rows = static_cast<int>(std::clamp<double>(behind, 0, credit_rows_));
  }
}

void FairShare::on_step() {
  for (const bool background : {false, true}) {
    double& clock = background ? background_clock_ : clock_;
    std::optional<double> least_wanting;
    double most = clock;
    for (const Lane* lane : order_) {
      if (lane->background != background) continue;
      most = std::max(most, lane->served);
      if (!lane->waiting.empty() || lane->prompt_rows > 0)
        least_wanting = std::min(lane->served, least_wanting.value_or(lane->served));
    }
    // If no lane wants more than it gets, none is owed anything.
    clock = std::max(clock, least_wanting.value_or(most));
  }
  for (auto& [key, lane] : fair_share_) lane.served = std::max(lane.served, clock_of(lane) - credit_of(lane));
}

Lane& FairShare::greediest() const {
  return **std::ranges::max_element(order_, {}, [](const Lane* lane) {
    return std::tuple(!lane->running.empty(), lane->background, lane->pages / lane->share);
  });
}

}  // namespace lorafleet::scheduler
