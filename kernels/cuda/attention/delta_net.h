// Gated delta nets, with their state in the pool.
#pragma once

#include "kernels/cuda/step_view.h"
#include "kernels/work_list.h"

namespace lorafleet::kernels::cuda {

inline constexpr int kMaxDeltaKeyDim = 128;
inline constexpr int kDeltaKeyStep = 16;  // key_dim is a multiple of it.

struct DeltaRun {
  int first_row = 0;
  int rows = 0;  // 0 in one that only pads the step.
};

struct NumberColumns {
  const uint16_t* data = nullptr;
  int stride = 0;
  ColumnOrder order;
};

struct DeltaCall {
  model::DeltaNet shape;
  SlotsView slots;
  StateView state;
  const DeltaRun* runs = nullptr;
  NumberColumns queries, keys, values, writes, decays;
  const float* convolution = nullptr;
  const float* rates = nullptr;
  const float* decay_bias = nullptr;
  float* convolved = nullptr;  // [rows, key heads, channels]
  float* factors = nullptr;    // [rows, value heads, 2]: what the state fades by, and the write rate.
  uint16_t* out = nullptr;
};

// All that a row needs apart from the matrices, for all rows at once.
void convolve_rows(const Queue& queue, const DeltaCall& call, int rows);
// Then each run's rows in turn.
void update_states(const Queue& queue, const DeltaCall& call, int runs);

class DeltaNets {
 public:
  explicit DeltaNets(const BackendSetup& setup);

  void stage(const Batch& batch, int bucket, Forms forms, Upload& upload);
  void run(const StepView& step, const DeltaNetArgs& args) const;
  void poison(cudaStream_t stream) const;

 private:
  model::DeltaNet shape_;
  DeviceArray<DeltaRun> runs_;
  DeviceArray<float> convolved_;
  DeviceArray<float> factors_;
  int launched_runs_ = 0;
};

}  // namespace lorafleet::kernels::cuda
