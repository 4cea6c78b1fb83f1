// How likely it is that a request, and not chance, ended the workers that were lost under it.
#pragma once

namespace lorafleet::scheduler {

// It takes two losses with no token between them, or three with few, to make a suspect.
class Suspicion {
 public:
  void on_crash() {
    points_ += implicated() && tokens_ == 0 ? 2 : 1;
    // A suspect has to get further alone than it did before the last crash.
    tokens_to_clear_ = suspect() ? tokens_ + 2 : kTokensToClear;
    tokens_ = 0;
  }

  // Returns whether the request is now taken for the cause. One such crash may be chance.
  bool on_crash_alone() {
    tokens_ = 0;
    return ++crashes_alone_ == 2;
  }

  void on_tokens(int count) {
    if (!implicated()) return;
    tokens_ += count;
    if (tokens_ >= tokens_to_clear_) *this = {};
  }

  bool implicated() const { return points_ > 0; }
  bool suspect() const { return points_ >= 3; }

 private:
  // More than one, as a request may get through its prefill and crash each worker in a decode.
  static constexpr int kTokensToClear = 8;

  int points_ = 0;
  int crashes_alone_ = 0;
  int tokens_ = 0;  // Since the last crash.
  int tokens_to_clear_ = 0;
};

}  // namespace lorafleet::scheduler
