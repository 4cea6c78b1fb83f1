// Affinity within a bound on imbalance, so that a hot adapter spreads and a cold one is loaded once.
#include "scheduler/placement.h"

#include <algorithm>
#include <bit>
#include <tuple>

namespace lorafleet::scheduler {
namespace {

constexpr size_t kFirstMarkTokens = 32;
constexpr size_t kMostMarks = 16384;
// A replica is overloaded with so many times the requests of the idlest, for its size, and so many more.
constexpr double kOverloadRatio = 1.25;
constexpr int kOverloadRequests = 2;

uint64_t mix(uint64_t state, uint64_t value) { return std::rotl((state ^ value) * 0x9e3779b97f4a7c15, 29); }

// Hashes of the prompt's first 32, 64, 128... tokens, with what else the prefix cache tells apart.
std::vector<uint64_t> marks_of(const messages::Submit& submit) {
  uint64_t state = std::hash<std::string>{}(submit.cache_salt);
  for (const auto& [digest, strength] : submit.adapters) {
    state = mix(mix(state, std::hash<std::string>{}(digest)), std::bit_cast<uint32_t>(strength));
  }
  std::vector<uint64_t> marks;
  for (size_t length = 1; length <= std::bit_floor(submit.tokens.size()); ++length) {
    state = mix(state, submit.tokens[length - 1]);
    if (length >= kFirstMarkTokens && std::has_single_bit(length)) marks.push_back(state);
  }
  return marks;
}

double share_of(const Candidate& candidate) { return 1.0 * candidate.holdings->requests() / candidate.slots; }

}  // namespace

void Holdings::on_placed(const messages::Submit& submit) {
  ++requests_;
  for (const messages::AdapterChoice& choice : submit.adapters) ++wanted_[choice.digest];
  for (const uint64_t mark : marks_of(submit)) {
    const auto [place, added] = mark_places_.try_emplace(mark);
    if (!added) marks_.erase(place->second);
    place->second = marks_.insert(marks_.end(), mark);
  }
  for (; marks_.size() > kMostMarks; marks_.pop_front()) mark_places_.erase(marks_.front());
}

void Holdings::on_left(const messages::Submit& submit) {
  --requests_;
  for (const messages::AdapterChoice& choice : submit.adapters) {
    if (--wanted_.at(choice.digest) == 0) wanted_.erase(choice.digest);
  }
}

void Holdings::apply(const ResidenceChange& change) {
  if (change.resident) {
    residents_.insert(change.digest);
  } else {
    residents_.erase(change.digest);
  }
}

int Holdings::adapters_at_hand(const messages::Submit& submit) const {
  return std::ranges::count_if(submit.adapters, [this](const messages::AdapterChoice& choice) {
    return residents_.contains(choice.digest) || wanted_.contains(choice.digest);
  });
}

int Holdings::marks_at_hand(std::span<const uint64_t> marks) const {
  return std::ranges::find_if(marks, [this](uint64_t mark) { return !mark_places_.contains(mark); }) -
         marks.begin();
}

size_t choose_replica(std::span<const Candidate> candidates, const messages::Submit& submit) {
  if (candidates.size() == 1) return 0;
  const double least_share = share_of(*std::ranges::min_element(candidates, {}, share_of));
  const std::vector<uint64_t> marks = marks_of(submit);
  // The least is the best. Of equals, a merged replica is quicker, and the one with fewer adapters has room.
  const auto cost_of = [&](const Candidate& candidate) {
    const Holdings& holdings = *candidate.holdings;
    const bool overloaded =
        holdings.requests() >= kOverloadRatio * least_share * candidate.slots + kOverloadRequests;
    const int adapters = candidate.merged ? std::ssize(submit.adapters) : holdings.adapters_at_hand(submit);
    return std::tuple(overloaded, -holdings.marks_at_hand(marks), -adapters, share_of(candidate),
                      !candidate.merged, holdings.residents().size());
  };
  return std::ranges::min_element(candidates, {}, cost_of) - candidates.begin();
}

}  // namespace lorafleet::scheduler
