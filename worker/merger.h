// Replaces the decoder's weights with the pristine ones plus a stack of adapters.
#pragma once

#include "worker/rank.h"
#include "worker/supplier.h"

namespace lorafleet::worker {

// No call blocks. The work is done on the rank's thread, after the steps given so far.
class Merger {
 public:
  // Stop `supplier` and `rank` before destroying this.
  Merger(kernels::Backend& backend, const model::ModelSpec& spec, model::AdapterBase base, Supplier& supplier,
         Rank& rank);

  // Does nothing if `stop` is requested before the weights begin to change.
  void merge(messages::MergeAdapters order, std::stop_token stop,
             std::function<void(messages::AdaptersMerged)> on_merged);
  void unmerge(std::function<void()> then);

 private:
  void fold(Decoder& decoder, const messages::MergeAdapters& order, const Supply& supply);
  void restore(Decoder& decoder);

  kernels::Backend& backend_;
  const model::ModelSpec& spec_;
  model::AdapterBase base_;
  Supplier& supplier_;
  Rank& rank_;
  bool pristine_ = true;
};

}  // namespace lorafleet::worker
