// Counts values by bucket. A plain value, so that its owner's one lock covers all that an event changes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

namespace lorafleet::monitoring {

class Histogram {
 public:
  // `bounds` ascend, and outlive this.
  explicit Histogram(std::span<const double> bounds) : bounds_(bounds), counts_(bounds.size() + 1) {}

  void observe(double value, uint64_t times = 1) {
    counts_[std::ranges::lower_bound(bounds_, value) - bounds_.begin()] += times;
    sum_ += value * static_cast<double>(times);
  }

  std::span<const double> bounds() const { return bounds_; }
  std::span<const uint64_t> counts() const { return counts_; }  // Not cumulative; the last has no bound.
  double sum() const { return sum_; }

 private:
  std::span<const double> bounds_;
  std::vector<uint64_t> counts_;
  double sum_ = 0;
};

}  // namespace lorafleet::monitoring
