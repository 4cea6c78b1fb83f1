// A linear layer: the base GEMM on the step's stream, the adapters beside it on another, and then the
// epilogue.
#pragma once

#include <map>

#include "kernels/backend.h"
#include "kernels/cuda/experts/experts.h"
#include "kernels/cuda/linear/base_products.h"
#include "kernels/cuda/lora/lora_lists.h"
#include "kernels/cuda/step_view.h"

namespace lorafleet::kernels::cuda {

NormedResidual normed_residual(const Rows* residual, float multiplier, const Norm& norm, const Rows* out);

class Linears {
 public:
  // `experts` is null for a dense model.
  Linears(const BackendSetup& setup, const DeviceInfo& device, BaseProducts& products,
          const Experts* experts);

  void stage(const Batch& batch, int bucket, Forms forms, Upload& upload);
  void run(const StepView& step, const LinearArgs& args);
  // The epilogue AddAndNorm. `result` is this rank's share, and is overwritten.
  void add_up_and_norm(const StepView& step, LinearResult result, const AddAndNorm& add,
                       const Rows* out) const;
  // The epilogue Store, with an all-reduce. Likewise.
  void add_up_and_store(const StepView& step, LinearResult result, const Rows* out) const;
  void poison(cudaStream_t stream) const;

  // What a graph depends on besides its rows: a bound on the rows × groups that the ranks add up, or 0.
  int summed_groups() const { return summed_groups_; }

 private:
  void run_adapters(const StepView& step, model::Linear linear, LoraArgs lora) const;
  void fold_delta(const StepView& step, LinearResult& result) const;
  void add_up(const StepView& step, LinearResult& result) const;
  void store_heads(const StepView& step, const LinearArgs& args, const LinearResult& result) const;
  void run_variants(const StepView& step, const LinearArgs& args, const LoraArgs& lora) const;
  void run_epilogue(const StepView& step, const LinearArgs& args, const LoraArgs& lora) const;
  void* y_of(const LinearArgs& args) const;
  int y_stride(const LinearArgs& args, const LoraArgs& lora) const;
  const LoraLists& lists_of(model::Linear linear) const { return lists_.at(linear); }

  const BackendSetup& setup_;
  BaseProducts& products_;
  const Experts* experts_;
  std::map<model::Linear, LoraLists> lists_;
  int summed_groups_ = 0;
  Stream side_;
  Event fork_;
  Event join_;
  // One layer's epilogue ends before the next layer starts, so all share these.
  DeviceArray<std::byte> y_;
  DeviceArray<uint16_t> delta_;
  DeviceArray<float> partials_;
  DeviceArray<uint16_t> sums_;
  DeviceArray<float> spanned_squares_;
};

}  // namespace lorafleet::kernels::cuda
