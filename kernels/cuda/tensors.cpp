// Makes, fills and reads tensors on the device.
#include "kernels/cuda/tensors.h"

#include <algorithm>

#include "base/error.h"

namespace lorafleet::kernels::cuda {

CudaMatrix::CudaMatrix(int row_count, int col_count, cudaStream_t stream)
    : rows(padded(row_count)), cols(col_count) {
  allocate(static_cast<size_t>(rows) * cols * sizeof(uint16_t));
  if (rows != row_count) storage.fill_bytes(0, stream);
}

CudaVector::CudaVector(std::span<const float> from, Copier& copier)
    : values(padded(static_cast<int>(from.size()))) {
  values.fill_bytes(0, copier.stream());
  copier.copy(values.data(), from.data(), from.size_bytes());
  copier.finish();
}

CudaRows::CudaRows(int rows, int cols, DType dtype, cudaStream_t stream)
    : cols_(cols), dtype_(dtype), bytes_(rows * row_bytes()) {
  bytes_.poison(stream);
}

uint16_t* CudaRows::numbers() const {
  invariant(dtype_ != DType::kFloat32, "an operation gets rows of the kind that it names");
  return reinterpret_cast<uint16_t*>(bytes_.data());
}

float* CudaRows::floats() const {
  invariant(dtype_ == DType::kFloat32, "an operation gets rows of the kind that it names");
  return reinterpret_cast<float*>(bytes_.data());
}

void CudaRows::write(std::span<const float> values, cudaStream_t stream) const {
  const size_t count = values.size() / cols_;
  std::vector<std::byte> bytes(count * row_bytes());
  invariant(values.size() % cols_ == 0 && bytes.size() <= bytes_.size(),
            "the values written are whole rows that fit");
  for (size_t row = 0; row < count; ++row) {
    convert(&values[row * cols_], DType::kFloat32, &bytes[row * row_bytes()], dtype_, cols_);
  }
  check(cudaMemcpyAsync(bytes_.data(), bytes.data(), bytes.size(), cudaMemcpyHostToDevice, stream),
        "writing rows");
  wait_for(stream);
}

std::vector<float> CudaRows::read(Range range, cudaStream_t stream) const {
  const auto count = static_cast<int>(range.size);
  const size_t start = range.begin * row_bytes();
  std::vector<std::byte> bytes(count * row_bytes());
  invariant(start + bytes.size() <= bytes_.size(), "the rows read exist");
  check(cudaMemcpyAsync(bytes.data(), bytes_.data() + start, bytes.size(), cudaMemcpyDeviceToHost, stream),
        "reading rows");
  wait_for(stream);
  std::vector<float> values(static_cast<size_t>(count) * cols_);
  for (int row = 0; row < count; ++row) {
    convert(&bytes[row * row_bytes()], dtype_, &values[static_cast<size_t>(row) * cols_], DType::kFloat32,
            cols_);
  }
  return values;
}

std::unique_ptr<CudaMatrix> load_matrix(std::span<const TensorView> parts, DType dtype,
                                        WeightSender& sender) {
  constexpr int64_t kPieceRows = 16;
  int rows = 0;
  for (const TensorView& part : parts) rows += static_cast<int>(part.rows);
  auto matrix =
      std::make_unique<CudaMatrix>(rows, static_cast<int>(parts.front().cols), sender.copier().stream());
  const size_t row_bytes = matrix->cols * sizeof(uint16_t);
  uint16_t* to = matrix->values();
  for (const TensorView& part : parts) {
    invariant(part.cols == matrix->cols, "a linear layer's modules read the same input");
    for (int64_t first = 0; first < part.rows; first += kPieceRows) {
      const int64_t count = std::min(kPieceRows, part.rows - first);
      sender.add(to, count * row_bytes, [=, &part](std::byte* piece) {
        for (int64_t row = 0; row < count; ++row) part.read_row(first + row, piece + row * row_bytes, dtype);
      });
      to += count * matrix->cols;
    }
  }
  sender.finish();
  return matrix;
}

const uint16_t* values_of(const Matrix* matrix) {
  return matrix != nullptr ? dynamic_cast<const CudaMatrix&>(*matrix).values() : nullptr;
}

const float* values_of(const Vector* vector) {
  return vector != nullptr ? static_cast<const CudaVector*>(vector)->values.data() : nullptr;
}

}  // namespace lorafleet::kernels::cuda
