// What lies behind the handles of matrices, vectors and rows on a GPU. All are row-major.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "kernels/cuda/device/device.h"
#include "kernels/cuda/device/weight_sender.h"
#include "kernels/operations.h"

namespace lorafleet::kernels::cuda {

// Kernels move eight numbers at once. Only the vocabulary and the experts of a router may need the padding.
constexpr int padded(int size) { return divide_up(size, 8) * 8; }

// A matrix whose weights lie in one run of bytes.
struct DeviceMatrix : Matrix {
  void allocate(size_t bytes) {
    storage = DeviceArray<std::byte>(bytes);
    data = storage.data();
  }
  // Its bytes will be there from now on.
  virtual void move_to(std::byte* place, Copier& /*copier*/) { data = place; }

  DeviceArray<std::byte> storage;  // Empty once it is offloaded.
  std::byte* data = nullptr;
};

struct CudaMatrix final : DeviceMatrix {
  CudaMatrix(int row_count, int col_count, cudaStream_t stream);

  uint16_t* values() const { return reinterpret_cast<uint16_t*>(data); }

  int rows;  // Padded with zeros.
  int cols;
};

struct CudaVector final : Vector {
  CudaVector(std::span<const float> from, Copier& copier);

  DeviceArray<float> values;  // Padded with zeros.
};

class CudaRows final : public Rows {
 public:
  CudaRows(int rows, int cols, DType dtype, cudaStream_t stream);

  int cols() const { return cols_; }
  bool is_float32() const { return dtype_ == DType::kFloat32; }
  uint16_t* numbers() const;  // In the model's type.
  float* floats() const;

  // These two wait for `stream`.
  void write(std::span<const float> values, cudaStream_t stream) const;
  std::vector<float> read(Range range, cudaStream_t stream) const;

 private:
  size_t row_bytes() const { return padded(cols_) * size_of(dtype_); }

  int cols_;
  DType dtype_;
  DeviceArray<std::byte> bytes_;
};

std::unique_ptr<CudaMatrix> load_matrix(std::span<const TensorView> parts, DType dtype, WeightSender& sender);

// Null for null.
const uint16_t* values_of(const Matrix* matrix);
const float* values_of(const Vector* vector);
inline const CudaRows& rows_of(const Rows* rows) { return *static_cast<const CudaRows*>(rows); }

}  // namespace lorafleet::kernels::cuda
