// W in, by whichever kernel suits the matrix and the rows.
#pragma once

#include "kernels/backend.h"
#include "kernels/cuda/linear/gemm.h"
#include "kernels/cuda/linear/product.h"

namespace lorafleet::kernels::cuda {

class BaseProducts {
 public:
  BaseProducts(const BackendSetup& setup, const DeviceInfo& device);

  // For each packed matrix, when it is made. Throws InputError if the scratch space is too small for it.
  void admit(const PackedMatrix& matrix, int parts_per_row);

  // What `weight` is to be multiplied by: `in`, or a rounded copy that lasts until the next call.
  const uint16_t* input_for(const Queue& queue, const Matrix& weight, const uint16_t* in, int rows, int cols,
                            float* scales = nullptr) const;
  void run(const Queue& queue, const GemmShape& shape, const uint16_t* in, const Matrix& weight, void* out);
  void run(const Queue& queue, const PackedMatrix& matrix, const ProductArgs& args) const;
  Gemm& gemm() { return gemm_; }
  void poison(cudaStream_t stream) const;

 private:
  Tuning tuning_;
  int processors_;
  bool multiplies_fp8_;
  Gemm gemm_;
  size_t scratch_elements_;
  // Dequantized weights, or inputs in a part's order. Taken with the first packed matrix.
  DeviceArray<uint16_t> scratch_;
  DeviceArray<uint16_t> rounded_;
  DeviceArray<float> row_scales_;
};

}  // namespace lorafleet::kernels::cuda
