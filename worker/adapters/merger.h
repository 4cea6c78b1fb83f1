// Replaces the decoders' weights with the pristine ones plus a stack of adapters.
#pragma once

#include "worker/adapters/supplier.h"
#include "worker/engine/step_runner.h"

namespace lorafleet::worker {

// No call blocks. The work is done on a rank's thread, after the steps given so far.
class Merger {
 public:
  // Stop `supplier` and `ranks` before destroying this.
  Merger(RankDevices& shards, model::AdapterBase base, Supplier& supplier, StepRunner& ranks);

  // Does nothing if `stop` is requested before the weights begin to change.
  void merge(messages::MergeAdapters order, std::stop_token stop,
             std::function<void(messages::AdaptersMerged)> on_merged);
  void unmerge(std::function<void()> then);

 private:
  void fold(const messages::MergeAdapters& order, const Supply& supply);
  void restore();
  void load(const std::vector<model::MergeItem>& stack);

  RankDevices& shards_;
  model::AdapterBase base_;
  Supplier& supplier_;
  StepRunner& ranks_;
  bool pristine_ = true;
};

}  // namespace lorafleet::worker
