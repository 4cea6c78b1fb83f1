// A linear layer: the base GEMM on the step's stream, the adapters beside it on another, and then the
// epilogue.
#pragma once

#include <vector>

#include "kernels/backend.h"
#include "kernels/cuda/epilogue.h"
#include "kernels/cuda/gemm.h"
#include "kernels/cuda/lora_lists.h"
#include "kernels/cuda/page_pool.h"
#include "kernels/cuda/variants.h"

namespace lorafleet::kernels::cuda {

// What every operation of a step needs.
struct StepView {
  Queue queue;
  SlotsView slots;
  RopeView rope;
  const PagePool* pool = nullptr;
  int bucket = 0;
  int logit_rows = 0;
  StepVariants variants;
  StepVariants logit_variants;
};

NormedResidual normed_residual(const model::ModelSpec& spec, const Rows* residual, const Norm& norm,
                               const Rows* out);

class Linears {
 public:
  Linears(const BackendSetup& setup, const DeviceInfo& device);

  void stage(const Batch& batch, int bucket, Forms forms, Upload& upload);
  void run(const StepView& step, const LinearArgs& args);
  void poison(cudaStream_t stream) const;

  // What a graph depends on besides its rows: a bound on the rows × groups that the ranks add up, or 0.
  int summed_groups() const { return summed_groups_; }

 private:
  void run_adapters(const StepView& step, model::Linear linear, LoraArgs lora) const;
  void add_up_ranks(const StepView& step, const LinearArgs& args, const LoraArgs& lora,
                    LinearResult& result) const;
  void run_variants(const StepView& step, const LinearArgs& args, const LoraArgs& lora) const;
  void run_epilogue(const StepView& step, const LinearArgs& args, const LoraArgs& lora) const;
  void* y_of(const LinearArgs& args) const;
  int y_stride(const LinearArgs& args, const LoraArgs& lora) const;
  const LoraLists& lists_of(model::Linear linear) const { return lists_[static_cast<int>(linear)]; }

  const BackendSetup& setup_;
  Gemm gemm_;
  std::vector<LoraLists> lists_;  // By model::Linear.
  int summed_groups_ = 0;
  Stream side_;
  Event fork_;
  Event join_;
  // One layer's epilogue ends before the next layer starts, so all share these.
  DeviceArray<std::byte> y_;
  DeviceArray<uint16_t> delta_;
  DeviceArray<float> partials_;
  DeviceArray<uint16_t> sums_;
};

}  // namespace lorafleet::kernels::cuda
