// Packs base weights and adapters, once at load, into the order that the kernels read.
#pragma once

#include <memory>
#include <span>

#include "kernels/cpu/handles.h"
#include "kernels/cpu/thread_pool.h"
#include "model/adapter.h"

namespace lorafleet::kernels::cpu {

// Lays matrices end to end in large mappings, so that small ones lie in huge pages too.
class MatrixPacker {
 public:
  MatrixPacker(model::DType dtype, ThreadPool& threads) : dtype_(dtype), threads_(threads) {}

  std::unique_ptr<CpuMatrix> pack(model::Linear linear, std::span<const model::TensorView> parts);
  std::unique_ptr<CpuMatrix> pack_random(const BackendSetup& setup, model::Linear linear, float amplitude,
                                         uint64_t seed);

 private:
  std::unique_ptr<CpuMatrix> allocate(model::Linear linear, std::span<const model::ModuleShape> parts);

  model::DType dtype_;
  ThreadPool& threads_;
  std::weak_ptr<Mapping> storage_;  // Its matrices own it.
  size_t used_bytes_ = 0;
};

// Copies one row of W [out, in] back out of a matrix of one part.
void unpack_row(const CpuMatrix& matrix, int row, float* to);

// Throws InputError if a weight overflows the pages' type.
std::unique_ptr<CpuPackedAdapter> pack_tiles(const model::PageLayout& pages,
                                             const model::AdapterLayout& layout,
                                             std::span<const model::LoraMatrices> matrices,
                                             const model::AdapterArrays& arrays);

}  // namespace lorafleet::kernels::cpu
