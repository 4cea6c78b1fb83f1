// Finds repeats as an LZ77 compressor does, so a token costs the same however long the context is.
#include "scheduler/batcher/guesser.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace lorafleet::scheduler {
namespace {

constexpr int kPairHashBits = 12;
constexpr int kMostCandidates = 32;
constexpr int kLongestRepeat = 64;  // A longer one counts as this long.
constexpr double kLeastDoubt = 0.5;
constexpr double kMostDoubt = 16;
constexpr double kLearningRate = 0.7;

// Of the two tokens before `end`.
size_t pair_hash(std::span<const model::Token> tokens, int end) {
  const uint64_t pair = static_cast<uint64_t>(tokens[end - 2]) << 32 | static_cast<uint32_t>(tokens[end - 1]);
  return pair * 0x9e3779b97f4a7c15ULL >> (64 - kPairHashBits);
}

}  // namespace

std::vector<Guess> Guesser::guess(std::span<const model::Token> tokens, int prompt_length, int count) {
  const auto length = static_cast<int>(tokens.size());
  latest_.resize(size_t{1} << kPairHashBits);
  earlier_.resize(length + 1);
  while (seen_ < length) {
    if (repeat_ > 0) {
      const bool was_right = tokens[source_++] == tokens[seen_];
      learn(was_right);
      repeat_ = was_right ? std::min(repeat_ + 1, kLongestRepeat) : 0;
    }
    if (++seen_ < 2) continue;
    earlier_[seen_] = std::exchange(latest_[pair_hash(tokens, seen_)], seen_);
    if (seen_ >= prompt_length && repeat_ == 0) find_repeat(tokens.first(seen_));
  }

  std::vector<Guess> guesses;
  for (int i = 0; i < count && repeat_ > 0; ++i) {
    // A repeat that reaches the end is a loop, and goes on with the guesses themselves.
    const int from = source_ + i;
    guesses.push_back({from < length ? tokens[from] : guesses[from - length].token,
                       (repeat_ + i) / (repeat_ + i + doubt_)});
  }
  return guesses;
}

// One step of gradient descent on the logarithm of the doubt.
void Guesser::learn(bool was_right) {
  const double surprise = repeat_ / (repeat_ + doubt_) - (was_right ? 1 : 0);
  doubt_ = std::clamp(doubt_ * std::exp(kLearningRate * surprise), kLeastDoubt, kMostDoubt);
}

// Takes the longest, and of equals the latest.
void Guesser::find_repeat(std::span<const model::Token> tokens) {
  const auto end = static_cast<int>(tokens.size());
  int candidate = earlier_[end];
  for (int tried = 0; tried < kMostCandidates && candidate > 0; ++tried, candidate = earlier_[candidate]) {
    int equal = 0;
    while (equal < std::min(candidate, kLongestRepeat) &&
           tokens[candidate - 1 - equal] == tokens[end - 1 - equal])
      ++equal;
    if (equal < 2 || equal <= repeat_) continue;
    source_ = candidate;
    repeat_ = equal;
  }
}

}  // namespace lorafleet::scheduler
