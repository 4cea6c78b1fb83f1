// Chooses a replica for a request: where its prefix and its adapters already lie, unless that one is
// overloaded.
#pragma once

#include <list>
#include <map>
#include <set>
#include <span>
#include <string>
#include <unordered_map>

#include "messages/message.h"
#include "scheduler/report.h"

namespace lorafleet::scheduler {

// What the router knows of one replica's contents. It is a hint: the batcher alone decides what is reused.
class Holdings {
 public:
  void on_placed(const messages::Submit& submit);
  void on_left(const messages::Submit& submit);
  void apply(const ResidenceChange& change);

  int requests() const { return requests_; }
  const std::set<std::string>& residents() const { return residents_; }
  // Those in its pool, or on their way there for another request.
  int adapters_at_hand(const messages::Submit& submit) const;
  // How many of the marks, from the first, an earlier request here had too.
  int marks_at_hand(std::span<const uint64_t> marks) const;

 private:
  int requests_ = 0;
  std::set<std::string> residents_;
  std::map<std::string, int> wanted_;  // By how many of its requests.
  std::list<uint64_t> marks_;          // Used longest ago first.
  std::unordered_map<uint64_t, std::list<uint64_t>::iterator> mark_places_;
};

struct Candidate {
  const Holdings* holdings = nullptr;
  int slots = 0;        // Its size.
  bool merged = false;  // For the request's adapters.
};

// An index into `candidates`, which is not empty.
size_t choose_replica(std::span<const Candidate> candidates, const messages::Submit& submit);

}  // namespace lorafleet::scheduler
