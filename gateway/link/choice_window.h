// Holds back the further choices of wide requests, so that a tenant never has more at the scheduler than the
// replicas can soon run. A request's first choice is never held back.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>

#include "gateway/reply/generation.h"

namespace lorafleet::gateway {

// A tenant has one window for its interactive requests, and one for its lines of jobs.
class ChoiceWindow {
 public:
  struct Size {
    int64_t choices = 0;
    int64_t tokens = 0;
  };
  static constexpr Size kLeast = {256, int64_t{1} << 21};
  // Of the requests with several choices that a tenant has at a gateway. A prompt's tokens count once.
  static constexpr Size kMostHeld = {int64_t{1} << 16, int64_t{1} << 23};

  explicit ChoiceWindow(Size least) : least_(least), size_(least) {}

  // A window holds twice what the replicas do.
  void resize(const messages::ClusterStatus& status);

  // A 429 if the tenant is at kMostHeld. Leases bound the lines of jobs instead.
  std::optional<ApiError> objection_to(const Generation& generation) const;
  void add(const std::shared_ptr<Generation>& generation);
  void remove(const Generation& generation);

  // A request whose next choice is to be opened now, and then counts in its window; or null.
  std::shared_ptr<Generation> take_next();
  void on_choice_ended(const Generation& generation, int choice);

  int64_t held_back() const;  // Choices.

 private:
  using Owner = std::pair<std::string, bool>;
  using Place = std::pair<int, uint64_t>;  // Priority, and then arrival.

  struct Window {
    Size sent;
    Size held;
    std::map<Place, std::shared_ptr<Generation>> line;  // Those with choices still to open.
  };
  struct Entry {
    Place place;
    Size sent;
  };

  static Owner owner_of(const Generation& generation);
  void count(const Generation& generation, int choice, int sign);

  Size least_;
  Size size_;
  std::map<Owner, Window> windows_;
  std::unordered_map<const Generation*, Entry> entries_;
  uint64_t arrivals_ = 0;
};

}  // namespace lorafleet::gateway
