// A layer's experts. Every launch depends on the step's bucket alone, so a graph can record them.
#pragma once

#include "kernels/cuda/experts/routing.h"
#include "kernels/cuda/linear/base_products.h"
#include "kernels/cuda/lora/row_loras.h"
#include "kernels/cuda/step_view.h"

namespace lorafleet::kernels::cuda {

// Rows of inputs and outputs are pairs, as routing.h numbers them.
struct Pairs {
  const ExpertChoice* choices = nullptr;
  int rows = 0;
  int active = 0;
};

// One of an expert's two linear layers. Its modules have `outs` outputs each, side by side in y.
struct ExpertLinear {
  int first_entry = 0;  // In an adapter's table, for the first expert held.
  int modules = 0;
  const uint16_t* in = nullptr;
  int in_cols = 0;
  int pairs_per_row = 0;  // Of `in`.
  int outs = 0;
  uint16_t* y = nullptr;
};

void add_expert_loras(const Queue& queue, const SortedPairs& sorted, int blocks, const RowLoras& loras,
                      const ExpertLinear& linear);
// y is [pairs, 2 × cols]. In these two, `bias` is null or has a row for each expert, which is added to y.
void activate_pairs(const Queue& queue, const Pairs& pairs, model::Activation activation, const uint16_t* y,
                    const float* bias, int cols, uint16_t* out);
// out[row] = shared[row], unless that is null, + weight × y[pair] for each of its pairs in turn.
void add_up_pairs(const Queue& queue, const Pairs& pairs, const uint16_t* y, const float* bias,
                  const uint16_t* shared, int cols, uint16_t* out);

// Room for pairs in some order, and for their units.
struct PairList {
  explicit PairList(size_t most) : pairs(most), units(most), unit_count(1) {}
  SortedPairs view(int pairs_per_row) const {
    return {units.data(), unit_count.data(), pairs.data(), pairs_per_row};
  }

  DeviceArray<int> pairs;
  DeviceArray<PairUnit> units;
  DeviceArray<int> unit_count;
};

class Experts {
 public:
  Experts(const BackendSetup& setup, const DeviceInfo& device, const BaseProducts& products);

  void stage(const Batch& batch, const StepView& step, Forms forms, Upload& upload);
  void route(const StepView& step, const LinearResult& logits, const Route& route) const;
  // Returns this rank's share of y, [bucket, hidden].
  uint16_t* run(const StepView& step, const ExpertsArgs& args) const;
  const ExpertChoice* choices() const { return choices_.data(); }
  void poison(cudaStream_t stream) const;

 private:
  int first_held() const { return static_cast<int>(spec_.experts.held().begin); }
  int held() const { return static_cast<int>(spec_.experts.held().size); }
  UnitRows unit_rows(int bucket) const;
  void run_linear(const StepView& step, const Matrix& weight, const ExpertLinear& linear) const;

  const model::ModelSpec& spec_;
  const BaseProducts& products_;
  int unit_share_;
  int processors_;
  RowLoraLists lora_lists_;
  RowLoras loras_;
  DeviceArray<ExpertChoice> choices_;
  PairList by_expert_;
  PairList by_adapter_;          // And within each segment, by expert.
  DeviceArray<uint16_t> y_;      // Of gate and up, and then of down.
  DeviceArray<uint16_t> inner_;  // Down's inputs, and then the rows' sums.
};

}  // namespace lorafleet::kernels::cuda
