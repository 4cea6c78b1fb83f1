// Finds what lies behind the handles, and launches the kernels.
#include "kernels/cuda/training/training.h"

#include <algorithm>

#include "kernels/cuda/attention/delta_net.h"
#include "kernels/cuda/linear/product.h"
#include "kernels/cuda/tensors.h"
#include "kernels/cuda/training/backward.h"
#include "kernels/cuda/training/copies.h"

namespace lorafleet::kernels::cuda {

std::byte* CudaTraining::page(int index) const { return step_.pool->page_at(index); }
int CudaTraining::cols_of(const Rows& rows) const { return rows_of(&rows).cols(); }
const float* CudaTraining::floats_of(const Vector* vector) const { return values_of(vector); }
int CudaTraining::state_key_run() const { return kDeltaKeyStep; }

const Queue& CudaTraining::queue() const {
  use_device(setup_.gpu);
  return step_.queue;
}

// A copy with pageable memory holds the driver's locks. So it must not wait behind a collective, which
// another rank of this process may have yet to launch.
void CudaTraining::copy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) const {
  const cudaStream_t stream = queue().stream;
  wait_for(stream);
  check(cudaMemcpyAsync(to, from, bytes, kind, stream), "copying for a training run");
  wait_for(stream);
}

void CudaTraining::keep_rows(const Rows& rows, const Table& to) {
  const CudaRows& from = rows_of(&rows);
  void* y = from.is_float32() ? static_cast<void*>(from.floats()) : from.numbers();
  keep_result(queue(), {.y = y, .cols = padded(from.cols())}, from.is_float32(), padded(from.cols()), to);
}

std::vector<RoutedPair> CudaTraining::routes(int rows) {
  static_assert(sizeof(RoutedPair) == sizeof(ExpertChoice));
  std::vector<RoutedPair> pairs(static_cast<size_t>(rows) * setup_.spec.experts.active);
  download(pairs.data(), experts_->choices(), pairs.size() * sizeof(RoutedPair));
  return pairs;
}

void CudaTraining::read_kv(int slot, const model::CachePlace& cache, const Table& to) {
  const SlotsView slots = step_.slots.of_group(cache.group);
  keep_kv(queue(), step_.pool->kv_of(cache), slots.pages + int64_t{slot} * slots.max_pages, to);
}

void CudaTraining::run(const Work& work) { launch_work(queue(), work); }

void CudaTraining::multiply(std::span<const TableProduct> products) {
  for (const TableProduct& product : products) launch_product(queue(), product);
}

void CudaTraining::multiply_back(const Matrix& weight, int expert, const Table& y_gradient,
                                 const Table& in_gradient, float* scratch) {
  offload_.need(weight, queue().stream);
  const auto add = [&](const uint16_t* weights, int first_out, int outs) {
    launch_product(queue(),
                   {.a = as_is(y_gradient.col_range(first_out, outs)),
                    .b = {.row_stride = in_gradient.cols, .col_stride = 1},
                    .out = in_gradient,
                    .depth = std::min(outs, y_gradient.cols - first_out),
                    .adds = true},
                   weights);
  };
  if (const auto* plain = dynamic_cast<const CudaMatrix*>(&weight))
    return add(plain->values(), 0, plain->rows);
  const auto& packed = dynamic_cast<const PackedMatrix&>(weight);
  const auto per_expert = packed.parts.size() / std::ranges::count(packed.parts, 0, &PackedPart::first_out);
  auto* unpacked = reinterpret_cast<uint16_t*>(scratch);
  for (const PackedPart& part : std::span(packed.parts).subspan(expert * per_expert, per_expert)) {
    for (int begin = 0; begin < part.rows; begin += kUnpackedOutputs) {
      const int end = std::min(part.rows, begin + kUnpackedOutputs);
      dequantize_part(queue(), part, begin, end, packed.in_cols, unpacked);
      add(unpacked, part.first_out + begin, end - begin);
    }
  }
}

void CudaTraining::add_up(const Table& table) {
  if (setup_.parallel())
    setup_.collectives->all_reduce(table.data, table.rows * table.stride, DType::kFloat32, queue().stream);
}

}  // namespace lorafleet::kernels::cuda
