// Affinity within a bound on imbalance, so that a hot adapter spreads and a cold one is loaded once.
#include "scheduler/router/placement.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <limits>
#include <map>
#include <tuple>

#include "messages/cache_key.h"

namespace lorafleet::scheduler {
namespace {

constexpr size_t kFirstMarkTokens = 32;
constexpr size_t kMostMarks = 16384;
// A replica is overloaded at kOverloadRatio times the load of the idlest one, plus kOverloadRequests.
constexpr double kOverloadRatio = 1.25;
constexpr int kOverloadRequests = 2;
constexpr int kSlotsPerCountedRequest = 8;
constexpr int kLeastCountedRequests = 4;
constexpr size_t kRecentUses = 4096;
constexpr size_t kMostHot = 64;

uint64_t mix(uint64_t state, uint64_t value) { return std::rotl((state ^ value) * 0x9e3779b97f4a7c15, 29); }
uint64_t hash_of(const std::string& text) { return std::hash<std::string>{}(text); }

}  // namespace

Hints::Hints(const messages::Submit& submit)
    : tenant(hash_of(submit.tenant)),
      background(submit.background),
      shared_prompt(static_cast<uint64_t>(submit.first_of_prompt)) {
  uint64_t state = mix(mix(0, tenant), hash_of(submit.cache_salt));
  for (const messages::AdapterChoice& choice : submit.adapters) {
    adapters.push_back(hash_of(cache_key(choice)));
    state = mix(mix(state, adapters.back()), std::bit_cast<uint32_t>(choice.strength));
  }
  for (size_t length = 1; length <= std::bit_floor(submit.tokens.size()); ++length) {
    state = mix(state, submit.tokens[length - 1]);
    if (length >= kFirstMarkTokens && std::has_single_bit(length)) marks.push_back(state);
  }
}

Holdings::Holdings(int slots)
    : most_counted_(std::max(kLeastCountedRequests, slots / kSlotsPerCountedRequest)) {}

void Holdings::on_placed(const Hints& hints) {
  ++requests_;
  if (!hints.background && ++by_tenant_[hints.tenant] <= most_counted_) ++counted_;
  for (const uint64_t adapter : hints.adapters) ++at_hand_[adapter];
  if (hints.shared_prompt != 0) marks_.put(hints.shared_prompt);
  for (const uint64_t mark : hints.marks) {
    if (marks_.use(mark) == nullptr) marks_.put(mark);
  }
  marks_.make_room(0, kMostMarks);
}

void Holdings::on_left(const messages::Submit& submit) {
  --requests_;
  if (!submit.background) {
    const auto own = by_tenant_.find(hash_of(submit.tenant));
    if (own->second <= most_counted_) --counted_;
    if (--own->second == 0) by_tenant_.erase(own);
  }
  for (const messages::AdapterChoice& choice : submit.adapters) let_go(cache_key(choice));
}

void Holdings::apply(const ResidenceChange& change) {
  if (change.resident) {
    if (residents_.insert(change.digest).second) ++at_hand_[hash_of(change.digest)];
  } else if (residents_.erase(change.digest) > 0) {
    let_go(change.digest);
  }
}

void Holdings::let_go(const std::string& digest) {
  const auto found = at_hand_.find(hash_of(digest));
  if (--found->second == 0) at_hand_.erase(found);
}

int Holdings::requests_beside(const Hints& hints) const {
  if (hints.background) return requests_;
  const auto own = counted_ < most_counted_ ? by_tenant_.end() : by_tenant_.find(hints.tenant);
  return counted_ + (own == by_tenant_.end() ? 0 : std::max(0, own->second - most_counted_));
}

int Holdings::adapters_at_hand(const Hints& hints) const {
  return std::ranges::count_if(hints.adapters,
                               [this](uint64_t adapter) { return at_hand_.contains(adapter); });
}

int Holdings::marks_at_hand(const Hints& hints) const {
  return std::ranges::find_if(hints.marks, [this](uint64_t mark) { return !marks_.contains(mark); }) -
         hints.marks.begin();
}

size_t choose_replica(std::span<const Candidate> candidates, const Hints& hints) {
  if (candidates.size() == 1) return 0;
  std::vector<int> requests(candidates.size());
  const auto load_of = [&](size_t index) { return 1.0 * requests[index] / candidates[index].slots; };
  double least_load = std::numeric_limits<double>::infinity();
  for (size_t index = 0; index < candidates.size(); ++index) {
    requests[index] = candidates[index].holdings->requests_beside(hints);
    // Another replica would compute the prompt again.
    if (candidates[index].holdings->had_choice_of(hints) && load_of(index) < 1) return index;
    least_load = std::min(least_load, load_of(index));
  }
  // The lowest cost wins. On a tie, a merged replica is quicker, and the one with fewer adapters has room.
  using Cost = std::tuple<int, int, double, bool, size_t, size_t>;
  std::optional<Cost> best;
  for (size_t index = 0; index < candidates.size(); ++index) {
    const Candidate& candidate = candidates[index];
    const Holdings& holdings = *candidate.holdings;
    if (requests[index] >= kOverloadRatio * least_load * candidate.slots + kOverloadRequests) continue;
    const int adapters = candidate.merged ? std::ssize(hints.adapters) : holdings.adapters_at_hand(hints);
    const Cost cost(-holdings.marks_at_hand(hints), -adapters, load_of(index), !candidate.merged,
                    holdings.residents().size(), index);
    if (!best || cost < *best) best = cost;
  }
  return std::get<5>(*best);  // The idlest is never overloaded.
}

void RecentAdapters::add(std::span<const messages::AdapterChoice> adapters) {
  for (const messages::AdapterChoice& choice : adapters) uses_.push_back(cache_key(choice));
  while (uses_.size() > kRecentUses) uses_.pop_front();
}

std::vector<std::string> RecentAdapters::hottest() const {
  std::map<std::string_view, int> counts;
  for (const std::string& digest : uses_) ++counts[digest];
  std::vector<std::pair<std::string_view, int>> ranked(counts.begin(), counts.end());
  std::ranges::stable_sort(ranked, std::greater(), &std::pair<std::string_view, int>::second);
  ranked.resize(std::min(ranked.size(), kMostHot));
  std::vector<std::string> digests;
  digests.reserve(ranked.size());
  for (const auto& [digest, count] : ranked) digests.emplace_back(digest);
  return digests;
}

}  // namespace lorafleet::scheduler
