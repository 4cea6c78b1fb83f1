// cuBLASLt is column-major, so it computes outᵀ = weight × inᵀ. Its first choice of algorithm is taken,
// untimed, so that every process gives the same bits.
#include "kernels/cuda/linear/gemm.h"

#include <fmt/format.h>

#include <stdexcept>

#include "base/error.h"

namespace lorafleet::kernels::cuda {
namespace {

constexpr uint64_t kWorkspaceBytes = uint64_t{32} << 20;

void check_blas(cublasStatus_t status, const char* doing) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  if (status == CUBLAS_STATUS_ALLOC_FAILED) throw InputError(fmt::format("out of memory while {}", doing));
  throw std::runtime_error(
      fmt::format("cuBLASLt failed while {}: {}", doing, cublasLtGetStatusString(status)));
}

cudaDataType_t cuda_type_of(DType dtype) {
  if (dtype == DType::kFloat32) return CUDA_R_32F;
  return dtype == DType::kBfloat16 ? CUDA_R_16BF : CUDA_R_16F;
}

}  // namespace

Gemm::Gemm(DType dtype) : dtype_(dtype), workspace_(kWorkspaceBytes) {
  cublasLtHandle_t handle = nullptr;
  check_blas(cublasLtCreate(&handle), "starting");
  handle_.reset(handle);

  cublasLtMatmulDesc_t product = nullptr;
  check_blas(cublasLtMatmulDescCreate(&product, CUBLAS_COMPUTE_32F, CUDA_R_32F), "starting");
  product_.reset(product);
  const cublasOperation_t transpose = CUBLAS_OP_T;
  check_blas(
      cublasLtMatmulDescSetAttribute(product, CUBLASLT_MATMUL_DESC_TRANSA, &transpose, sizeof(transpose)),
      "starting");

  cublasLtMatmulPreference_t preference = nullptr;
  check_blas(cublasLtMatmulPreferenceCreate(&preference), "starting");
  preference_.reset(preference);
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    check_blas(cublasLtMatmulPreferenceSetAttribute(preference, attribute, &value, sizeof(value)),
               "starting");
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspaceBytes);
  // A split over the inputs must be added up in float32, in a fixed order.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
}

void Gemm::run(cudaStream_t stream, const GemmShape& shape, const void* in, const void* weight, void* out) {
  auto found = plans_.find(shape);
  if (found == plans_.end()) found = plans_.emplace(shape, make_plan(shape)).first;
  const Plan& plan = found->second;
  const float one = 1;
  const float kept = shape.adds ? 1 : 0;
  check_blas(cublasLtMatmul(handle_.get(), product_.get(), &one, weight, plan.weight.get(), in, plan.in.get(),
                            &kept, out, plan.out.get(), out, plan.out.get(), &plan.algorithm,
                            workspace_.data(), workspace_.size(), stream),
             "multiplying");
}

Gemm::Plan Gemm::make_plan(const GemmShape& shape) const {
  const auto layout_of = [](DType dtype, int rows, int cols, int stride) {
    cublasLtMatrixLayout_t layout = nullptr;
    check_blas(cublasLtMatrixLayoutCreate(&layout, cuda_type_of(dtype), cols, rows, stride),
               "describing a matrix");
    return Layout(layout);
  };
  Plan plan = {.weight = layout_of(dtype_, shape.out_cols, shape.in_cols, shape.in_cols),
               .in = layout_of(dtype_, shape.rows, shape.in_cols, shape.in_cols),
               .out = layout_of(shape.out_type, shape.rows, shape.out_cols, shape.out_stride)};
  cublasLtMatmulHeuristicResult_t choice = {};
  int choices = 0;
  check_blas(
      cublasLtMatmulAlgoGetHeuristic(handle_.get(), product_.get(), plan.weight.get(), plan.in.get(),
                                     plan.out.get(), plan.out.get(), preference_.get(), 1, &choice, &choices),
      "choosing an algorithm");
  if (choices == 0) {
    throw std::runtime_error(fmt::format("cuBLASLt has no algorithm for {} rows of {} inputs and {} outputs",
                                         shape.rows, shape.in_cols, shape.out_cols));
  }
  plan.algorithm = choice.algo;
  return plan;
}

}  // namespace lorafleet::kernels::cuda
