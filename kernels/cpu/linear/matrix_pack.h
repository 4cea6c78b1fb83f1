// Packs base weights, once at load, into the order that the kernels read.
#pragma once

#include <memory>
#include <span>

#include "kernels/cpu/device/thread_pool.h"
#include "kernels/cpu/handles.h"

namespace lorafleet::kernels::cpu {

// Lays matrices end to end in large mappings, so that small ones lie in huge pages too.
class MatrixPacker {
 public:
  MatrixPacker(const BackendSetup& setup, ThreadPool& threads) : setup_(setup), threads_(threads) {}

  std::unique_ptr<Matrix> pack(model::Linear linear, std::span<const TensorView> parts);
  std::unique_ptr<Matrix> pack_random(model::Linear linear, float amplitude, uint64_t seed);

 private:
  // Only the parts' shapes and formats are read. `modules` of them make one copy.
  std::unique_ptr<CpuMatrix> allocate(std::span<const TensorView> parts, int modules, bool may_be_gated);
  std::unique_ptr<CpuMatrix> pack_copies(std::span<const TensorView> parts, int modules, bool may_be_gated);
  std::unique_ptr<CpuKvUp> pack_kv_up(const TensorView& whole);
  std::shared_ptr<const InputGroups> groups_of(const TensorView& part);

  const BackendSetup& setup_;
  ThreadPool& threads_;
  std::weak_ptr<Mapping> storage_;  // Its matrices own it.
  size_t used_bytes_ = 0;
  std::vector<std::shared_ptr<const InputGroups>>
      usual_groups_;  // Those without act-order, which parts share.
};

// Copies one row of W [out, in] back out of a matrix of one part.
void unpack_row(const CpuMatrix& matrix, int row, float* to);

}  // namespace lorafleet::kernels::cpu
