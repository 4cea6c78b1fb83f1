// Fair queuing on a virtual clock that counts rows.
#include "scheduler/lanes.h"

#include <algorithm>
#include <optional>

namespace lorafleet::scheduler {
namespace {

// So long after its last request, a lane is still expected to send another.
constexpr std::chrono::seconds kLaneMemory{10};
// A lane is backlogged with so many requests that wait, or whose prompts are not yet computed.
constexpr int kBacklog = 8;
constexpr int kLeastCreditRows = 512;

void survey(Lane& lane) {
  int backlog = static_cast<int>(lane.waiting.size());
  for (const auto& [place, admission] : lane.running) {
    const int rows = admission.open_rows();
    if (rows <= 1) continue;
    lane.prompt_rows += rows;
    backlog += static_cast<int>(!admission.request.interrupted());
  }
  lane.backlogged = backlog >= kBacklog;
}

}  // namespace

Lanes::Lanes(int max_rows) : credit_rows_(std::max(2 * max_rows, kLeastCreditRows)) {}

Lane& Lanes::lane_for(const messages::Submit& submit, Time now) {
  const auto [entry, added] = lanes_.try_emplace({submit.background, submit.tenant});
  Lane& lane = entry->second;
  lane.background = submit.background;
  lane.share = submit.share;
  lane.last_active = now;
  if (added) lane.served = clock_of(lane) - credit_of(lane);
  return lane;
}

void Lanes::review(Time now) {
  std::erase_if(lanes_, [now](const auto& entry) {
    return entry.second.empty() && now - entry.second.last_active > kLaneMemory;
  });
  order_.clear();
  for (auto& [key, lane] : lanes_) {
    lane.prompt_rows = lane.owed_rows = 0;
    lane.backlogged = lane.restrained = false;
    if (lane.empty()) continue;
    lane.last_active = now;
    order_.push_back(&lane);
    if (lanes_.size() > 1) survey(lane);
  }
  if (lanes_.size() <= 1) return;
  std::ranges::stable_sort(order_, {},
                           [](const Lane* lane) { return std::pair(lane->background, lane->served); });
  restrain();
}

// Lines of jobs make way for any interactive lane, and a backlog for a lane that has none.
void Lanes::restrain() {
  bool interactive = false;
  std::optional<double> lightest;
  for (const auto& [key, lane] : lanes_) {
    if (lane.background) break;
    interactive = true;
    if (!lane.backlogged) lightest = std::min(lane.served, lightest.value_or(lane.served));
  }
  for (Lane* lane : order_) {
    lane->restrained = lane->background ? interactive : lane->backlogged && lightest;
    if (lane->background || !lane->restrained) continue;
    // A lead that is within the credit comes of the backlog's own start, and not of the other's appetite.
    const double behind = (*lightest - lane->served) * lane->share - credit_rows_;
    lane->owed_rows = static_cast<int>(std::clamp<double>(behind, 0, credit_rows_));
  }
}

void Lanes::on_step() {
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
  for (auto& [key, lane] : lanes_) lane.served = std::max(lane.served, clock_of(lane) - credit_of(lane));
}

Lane& Lanes::greediest() const {
  return **std::ranges::max_element(order_, {}, [](const Lane* lane) {
    return std::tuple(!lane->running.empty(), lane->background, lane->pages / lane->share);
  });
}

}  // namespace lorafleet::scheduler
