// A turn is measured in the tokens and alternatives that are to be written.
#include "gateway/link/backlog.h"

namespace lorafleet::gateway {
namespace {

// An ordinary step's tokens fit one turn, which takes about a millisecond.
constexpr int64_t kCostOfTurn = 1024;
constexpr int64_t kCostOfUpdate = 3;

int64_t cost_of(const Backlog::Update& update) {
  int64_t cost = kCostOfUpdate;
  if (const auto* progress = std::get_if<messages::Progress>(&update)) {
    for (const model::ScoredToken& token : progress->tokens) cost += 1 + std::ssize(token.top);
  }
  return cost;
}

}  // namespace

std::vector<Backlog::Update> Backlog::take_turn() {
  std::vector<Update> turn;
  for (auto& [tenant, updates] : tenants_) {
    for (int64_t left = kCostOfTurn; left > 0 && !updates.empty(); updates.pop_front()) {
      left -= cost_of(updates.front());
      turn.push_back(std::move(updates.front()));
    }
  }
  std::erase_if(tenants_, [](const auto& entry) { return entry.second.empty(); });
  return turn;
}

}  // namespace lorafleet::gateway
