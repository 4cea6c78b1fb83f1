// Chooses a replica for a request: where its prefix and its adapters already lie, unless that one is
// overloaded.
#pragma once

#include <deque>
#include <set>
#include <span>
#include <string>
#include <unordered_map>

#include "base/lru.h"
#include "messages/frame.h"
#include "scheduler/report.h"

namespace lorafleet::scheduler {

// What placement asks of a request, hashed once for all replicas.
struct Hints {
  explicit Hints(const messages::Submit& submit);

  std::vector<uint64_t> adapters;
  // Hashes of the prompt's first 32, 64, 128... tokens, together with the other parts of the prefix cache's
  // key.
  std::vector<uint64_t> marks;
  uint64_t tenant = 0;
  bool background = false;
  uint64_t shared_prompt = 0;  // The same for all choices of one prompt; 0 for an only one.
};

// What the router knows of one replica's contents. It is a hint: the batcher alone decides what is reused.
class Holdings {
 public:
  explicit Holdings(int slots);

  void on_placed(const Hints& hints);
  void on_left(const messages::Submit& submit);
  void apply(const ResidenceChange& change);

  // The number of requests that this one would compete with. Lines of jobs give way to all others, and a
  // tenant's flood gives way to other tenants, so it counts for them as a few requests.
  int requests_beside(const Hints& hints) const;
  const std::set<std::string>& residents() const { return residents_; }
  // How many of the request's adapters are in the pool, or are being loaded for another request.
  int adapters_at_hand(const Hints& hints) const;
  // How many of the marks, from the first, an earlier request here had too.
  int marks_at_hand(const Hints& hints) const;
  bool had_choice_of(const Hints& hints) const {
    return !hints.marks.empty() && marks_.contains(hints.shared_prompt);
  }

 private:
  void let_go(const std::string& digest);

  int most_counted_;  // Of another tenant's requests.
  int requests_ = 0;
  int counted_ = 0;  // Interactive ones, up to that many for each tenant.
  std::unordered_map<uint64_t, int> by_tenant_;
  std::set<std::string> residents_;
  std::unordered_map<uint64_t, int>
      at_hand_;  // Counts an adapter's requests, and one more if it is resident.
  Lru<uint64_t> marks_;
};

struct Candidate {
  const Holdings* holdings = nullptr;
  int slots = 0;        // Its size.
  bool merged = false;  // For the request's adapters.
};

// An index into `candidates`, which is not empty.
size_t choose_replica(std::span<const Candidate> candidates, const Hints& hints);

// The adapters of the last requests that got a token, which a new replica is likely to be asked for.
class RecentAdapters {
 public:
  void add(std::span<const messages::AdapterChoice> adapters);
  std::vector<std::string> hottest() const;  // The most used first.

 private:
  std::deque<std::string> uses_;
};

}  // namespace lorafleet::scheduler
