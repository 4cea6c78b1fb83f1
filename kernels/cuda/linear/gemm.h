// The base GEMMs, by cuBLASLt.
#pragma once

#include <cublasLt.h>

#include <compare>
#include <map>

#include "kernels/cuda/device/device.h"

namespace lorafleet::kernels::cuda {

// out[rows, out_cols] = in[rows, in_cols] × weight[out_cols, in_cols]ᵀ
struct GemmShape {
  int rows = 0;
  int in_cols = 0;
  int out_cols = 0;
  int out_stride = 0;  // From one row of `out` to the next.
  DType out_type = DType::kFloat32;
  bool adds = false;  // The product is added to what `out` holds.
  auto operator<=>(const GemmShape&) const = default;
};

class Gemm {
 public:
  explicit Gemm(DType dtype);

  void run(cudaStream_t stream, const GemmShape& shape, const void* in, const void* weight, void* out);

 private:
  using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
  struct Plan {
    Layout weight;
    Layout in;
    Layout out;
    cublasLtMatmulAlgo_t algorithm = {};
  };

  Plan make_plan(const GemmShape& shape) const;

  DType dtype_;
  DeviceArray<std::byte> workspace_;
  Owned<cublasLtHandle_t, cublasLtDestroy> handle_;
  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> product_;
  Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> preference_;
  std::map<GemmShape, Plan> plans_;
};

}  // namespace lorafleet::kernels::cuda
