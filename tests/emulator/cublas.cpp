// cuBLASLt's product with the first matrix transposed, which is the only one that the back end asks for.
#include <cublasLt.h>

#include <array>
#include <cstdint>
#include <numeric>
#include <vector>

#include "base/tensor.h"
#include "tests/emulator/gpu.h"
#include "tests/emulator/launches.h"

namespace lorafleet::emulator {
namespace {

// The library's choice of algorithm takes this for granted.
constexpr uintptr_t kAlignment = 256;
constexpr size_t kAtOnce = 8;
// What the library's kernels take of the GPU when it is first used. This is more than the back end guesses.
constexpr size_t kKernelBytes = size_t{600} << 20;

// Column-major: `lines` runs of `length` elements.
struct Layout {
  DType dtype;
  size_t length;
  size_t lines;
  size_t stride;

  size_t offset_of(size_t line) const { return line * stride * size_of(dtype); }
  size_t bytes() const { return offset_of(lines - 1) + length * size_of(dtype); }
};

const Layout& layout_of(cublasLtMatrixLayout_t handle) { return *reinterpret_cast<const Layout*>(handle); }

std::vector<float> read(const void* data, const Layout& layout) {
  std::vector<float> values(layout.lines * layout.length);
  for (size_t line = 0; line < layout.lines; ++line) {
    convert(static_cast<const std::byte*>(data) + layout.offset_of(line), layout.dtype,
            &values[line * layout.length], DType::kFloat32, layout.length);
  }
  return values;
}

float dot(const float* a, const float* b, size_t length) {
  std::array<float, kAtOnce> sums = {};
  for (size_t first = 0; first < length; first += kAtOnce) {
    for (size_t i = 0; i < kAtOnce; ++i) sums[i] += a[first + i] * b[first + i];
  }
  return std::reduce(sums.begin(), sums.end());
}

// The weights are converted a line at a time, which stays in the cache for all of `b`.
void multiply(const void* a, const Layout& a_layout, const std::vector<float>& b, void* out,
              const Layout& layout, float beta) {
  const size_t length = a_layout.length;
  std::vector<float> weights(length);
  std::vector<float> sums = beta != 0 ? read(out, layout) : std::vector<float>(layout.lines * layout.length);
  for (size_t i = 0; i < layout.length; ++i) {
    convert(static_cast<const std::byte*>(a) + a_layout.offset_of(i), a_layout.dtype, weights.data(),
            DType::kFloat32, length);
    for (size_t line = 0; line < layout.lines; ++line) {
      float& sum = sums[line * layout.length + i];
      sum = beta * sum + dot(weights.data(), &b[line * length], length);
    }
  }
  for (size_t line = 0; line < layout.lines; ++line) {
    convert(&sums[line * layout.length], DType::kFloat32,
            static_cast<std::byte*>(out) + layout.offset_of(line), layout.dtype, layout.length);
  }
}

}  // namespace
}  // namespace lorafleet::emulator

using namespace lorafleet;
using namespace lorafleet::emulator;

// NOLINTBEGIN(readability-identifier-naming, readability-named-parameter): the library's names.
cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type, uint64_t rows,
                                          uint64_t cols, int64_t stride) {
  const DType dtype = type == CUDA_R_32F    ? DType::kFloat32
                      : type == CUDA_R_16BF ? DType::kBfloat16
                                            : DType::kFloat16;
  *layout =
      reinterpret_cast<cublasLtMatrixLayout_t>(new Layout{dtype, rows, cols, static_cast<size_t>(stride)});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  delete &layout_of(layout);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t out,
                                              cublasLtMatmulPreference_t, int,
                                              cublasLtMatmulHeuristicResult_t*, int* choices) {
  const Layout &left = layout_of(a), &right = layout_of(b), &result = layout_of(out);
  const bool fits = left.length == right.length && left.length % kAtOnce == 0 &&
                    result.length == left.lines && result.lines == right.lines &&
                    result.stride >= result.length;
  *choices = fits ? 1 : 0;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t, const void*, const void* a,
                              cublasLtMatrixLayout_t a_layout, const void* b, cublasLtMatrixLayout_t b_layout,
                              const void* beta, const void* added, cublasLtMatrixLayout_t, void* out,
                              cublasLtMatrixLayout_t out_layout, const cublasLtMatmulAlgo_t*, void*, size_t,
                              cudaStream_t stream) {
  const auto usable = [](const void* matrix, cublasLtMatrixLayout_t layout) {
    return reinterpret_cast<uintptr_t>(matrix) % kAlignment == 0 &&
           Gpu::current().holds(matrix, layout_of(layout).bytes());
  };
  if (added != out || !usable(a, a_layout) || !usable(b, b_layout) || !usable(out, out_layout))
    return CUBLAS_STATUS_NOT_SUPPORTED;
  if (!Gpu::current().load(reinterpret_cast<const void*>(cublasLtMatmul), kKernelBytes))
    return CUBLAS_STATUS_ALLOC_FAILED;
  submit(stream, [=, left = layout_of(a_layout), right = layout_of(b_layout), result = layout_of(out_layout),
                  kept = *static_cast<const float*>(beta)](bool computes) {
    if (computes) multiply(a, left, read(b, right), out, result, kept);
  });
  return CUBLAS_STATUS_SUCCESS;
}

const char* cublasLtGetStatusString(cublasStatus_t) {
  return "a matrix is not aligned, or not within its allocation";
}

// The other handles stay null.
cublasStatus_t cublasLtCreate(cublasLtHandle_t*) { return CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t) { return CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t*, cublasComputeType_t, cudaDataType_t) {
  return CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t) { return CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t, cublasLtMatmulDescAttributes_t,
                                              const void*, size_t) {
  return CUBLAS_STATUS_SUCCESS;
}
cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t*) { return CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t) { return CUBLAS_STATUS_SUCCESS; }
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t,
                                                    cublasLtMatmulPreferenceAttributes_t, const void*,
                                                    size_t) {
  return CUBLAS_STATUS_SUCCESS;
}
// NOLINTEND(readability-identifier-naming, readability-named-parameter)
