// Gives the busiest of any number of names figures of their own, and lets the rest share one set.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <map>
#include <memory>
#include <vector>

#include "monitoring/exposition.h"

namespace lorafleet::monitoring {

// What happens is added to one set of figures and never moved, so none of them falls: a name that loses its
// seat takes its figures out of sight, and brings them back if it wins one again. Not thread-safe.
template <class Figures>
class Roster {
 public:
  using Labels = Exposition::Labels;
  using Time = std::chrono::steady_clock::time_point;

  struct Member {
    Labels labels;
    size_t bytes = 0;
    double score = 0;  // Its requests, halved every minute.
    bool seated = false;
    std::unique_ptr<Figures> figures;  // From its first seat on.
  };

  // Labels are repeated on every line, so those of the seated must average no more than `bytes_per_seat`.
  Roster(size_t seats, size_t bytes_per_seat, const Labels& others)
      : seats_(seats),
        max_bytes_(std::max(seats * bytes_per_seat, kLeastBytes)),
        swaps_(seats),
        others_{.labels = others, .figures = std::make_unique<Figures>()} {}

  // Counts one request. With a weight of 0, a name takes only a free seat.
  std::shared_ptr<Member> enter(const Labels& labels, Time now, double weight = 1) {
    age(now);
    if (members_.size() >= kLeastRemembered + 2 * seats_) forget_the_quieter_half();
    std::shared_ptr<Member>& member = members_[labels];
    if (!member) {
      member = std::make_shared<Member>(Member{.labels = labels});
      for (const auto& label : labels) member->bytes += written_size(label.value);
    }
    member->score += weight;
    if (!member->seated) contend(*member);
    return member;
  }

  Figures& figures_of(const Member& member) { return member.seated ? *member.figures : *others_.figures; }

  // Calls visit(labels, figures) for each of the seated, and for the rest.
  template <class Visit>
  void for_each(const Visit& visit) const {
    for (const Member* member : seated_) visit(member->labels, *member->figures);
    visit(others_.labels, *others_.figures);
  }

  size_t remembered() const { return members_.size(); }

 private:
  static constexpr size_t kLeastBytes = 2048;
  static constexpr size_t kLeastRemembered = 16384;

  // By a margin, so that names of about the same weight do not take turns.
  static bool outweighs(double score, double other) { return score > 2 * other + 4; }

  void age(Time now) {
    const int64_t minutes = (now - aged_) / std::chrono::minutes(1);
    if (minutes <= 0) return;
    aged_ = now;
    const double share = std::exp2(-minutes);
    for (auto& [labels, member] : members_) member->score *= share;
    least_score_ *= share;
    // Every change of seats makes new series for Prometheus to keep.
    swaps_ = std::min(seats_, swaps_ + minutes * (seats_ / 10 + 1));
  }

  void contend(Member& member) {
    size_t staying = seated_.size();
    size_t bytes = bytes_ + member.bytes;
    const auto fits = [&] { return staying < seats_ && bytes <= max_bytes_; };
    if (!fits()) {
      if (swaps_ == 0 || staying == 0 || !outweighs(member.score, least_score_)) return;
      std::ranges::sort(seated_, std::greater(), &Member::score);
      least_score_ = seated_.back()->score;
      while (!fits() && staying > 0 && outweighs(member.score, seated_[staying - 1]->score))
        bytes -= seated_[--staying]->bytes;
      if (!fits()) return;
      --swaps_;
    }
    for (; seated_.size() > staying; seated_.pop_back()) seated_.back()->seated = false;
    seated_.push_back(&member);
    bytes_ = bytes;
    least_score_ = std::min(least_score_, member.score);
    member.seated = true;
    if (!member.figures) member.figures = std::make_unique<Figures>();
  }

  void forget_the_quieter_half() {
    std::vector<const Member*> standing;
    for (const auto& [labels, member] : members_) {
      if (!member->seated) standing.push_back(member.get());
    }
    const auto middle = standing.begin() + std::ssize(standing) / 2;
    std::ranges::nth_element(standing, middle, {}, &Member::score);
    for (auto quiet = standing.begin(); quiet != middle; ++quiet)
      members_.erase(members_.find((*quiet)->labels));
  }

  size_t seats_;
  size_t max_bytes_;
  size_t swaps_;  // How many more may be unseated for now.
  Member others_;
  std::map<Labels, std::shared_ptr<Member>> members_;
  std::vector<Member*> seated_;
  size_t bytes_ = 0;
  double least_score_ = 0;  // No seated member's is lower.
  Time aged_;
};

}  // namespace lorafleet::monitoring
