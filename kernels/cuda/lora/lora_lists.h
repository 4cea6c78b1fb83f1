// One linear layer's LoRA work lists on the device. They keep their addresses, so graphs can name them.
#pragma once

#include <span>

#include "kernels/backend.h"
#include "kernels/cuda/device/upload.h"
#include "kernels/cuda/lora/lora.h"

namespace lorafleet::kernels::cuda {

// How a step's lists are to be launched. With narrow forms only, it depends on nothing but the bucket and on
// whether the step has any adapter.
struct LoraLaunches {
  int narrow_shrink_blocks = 0;
  int narrow_expand_blocks = 0;
  UnitRange wide_shrink;
  UnitRange wide_expand;
  int sums = 0;
  bool fused = false;  // The wide expand is the epilogue of all but `unfused_rows` rows.
  int unfused_rows = 0;

  bool any() const { return narrow_shrink_blocks > 0 || wide_shrink.count > 0; }
};

class LoraLists {
 public:
  LoraLists(const BackendSetup& setup, model::Linear linear, int processors);

  void stage(std::span<const Segment> segments, int bucket, Forms forms, Upload& upload);

  const LoraLaunches& launches() const { return launches_; }
  // The shapes and lists. The caller adds the pool, the input and the scratch space.
  LoraArgs args_for(int layer) const;
  // Those of args_for, cut down to the columns that A and B have. Only a fully sharded LoRA's differ.
  LoraArgs within_window(LoraArgs args) const;
  bool sums_shrinks() const { return tp_rank_.sums_shrinks(); }
  const uint8_t* row_parts() const { return row_parts_.data(); }
  const int* unfused_rows() const { return unfused_rows_.data(); }
  int max_rows() const { return max_rows_; }

 private:
  const model::ModelSpec& spec_;
  Tuning tuning_;
  model::TpRank tp_rank_;  // As this layer's LoRAs see it.
  model::Linear linear_;
  int processors_;
  int max_rows_;
  LoraArgs shapes_;
  DeviceArray<LoraCounts> counts_;
  DeviceArray<LoraTerm> terms_;
  DeviceArray<LoraUnit> shrink_units_;
  DeviceArray<LoraUnit> expand_units_;
  DeviceArray<uint8_t> row_parts_;
  DeviceArray<int> unfused_rows_;
  LoraLaunches launches_;
};

bool has_adapters(std::span<const Segment> segments);

}  // namespace lorafleet::kernels::cuda
