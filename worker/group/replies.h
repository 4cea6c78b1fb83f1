// Makes one reply for the scheduler out of those that every node of a group gives to an order.
#pragma once

#include <map>
#include <vector>

#include "messages/frame.h"

namespace lorafleet::worker {

// For one epoch.
class Replies {
 public:
  struct Actions {
    std::vector<messages::Message> to_nodes;  // These come first. They undo what only some nodes could do.
    std::vector<messages::Message> to_scheduler;
  };

  explicit Replies(int nodes) : nodes_(nodes) {}

  Actions take(int node, messages::Message message);

 private:
  template <class Reply>
  struct Tally {
    Reply reply;
    int nodes = 0;
  };

  Actions count(int node, messages::Register reply);
  Actions count(int node, messages::StepResult reply);
  Actions count(int node, messages::TrainingResult reply);
  Actions count(int node, messages::AdapterPlaced reply);
  Actions count(int node, messages::AdaptersMerged reply);
  Actions count(int node, messages::ImagesEncoded reply);
  Actions count(int node, messages::Leave leave);

  int nodes_;
  Tally<messages::Register> registration_;
  bool leaving_ = false;
  std::map<uint64_t, Tally<messages::StepResult>> steps_;
  std::map<messages::ResidentId, Tally<messages::AdapterPlaced>> placements_;
  std::map<messages::EncodingId, Tally<messages::ImagesEncoded>> encodings_;
  Tally<messages::AdaptersMerged> merge_;
  Tally<messages::TrainingResult> training_;
};

}  // namespace lorafleet::worker
