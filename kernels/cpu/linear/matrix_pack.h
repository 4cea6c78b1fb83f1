// Packs base weights, once at load, into the order that the kernels read.
#pragma once

#include <memory>
#include <span>

#include "kernels/cpu/context.h"
#include "kernels/cpu/handles.h"

namespace lorafleet::kernels::cpu {

// Lays matrices end to end in large mappings, so that small ones lie in huge pages too.
class MatrixPacker {
 public:
  explicit MatrixPacker(Context& context)
      : setup_(context.setup), threads_(context.threads), paired_(context.paired) {}

  std::unique_ptr<Matrix> pack(model::Linear linear, std::span<const TensorView> parts);
  std::unique_ptr<Matrix> pack_random(model::Linear linear, float amplitude, uint64_t seed);

 private:
  // Only the parts' shapes and formats are read. `modules` of them make one copy.
  std::unique_ptr<CpuMatrix> allocate(std::span<const TensorView> parts, int modules, model::Linear linear);
  std::unique_ptr<CpuMatrix> pack_copies(std::span<const TensorView> parts, int modules,
                                         model::Linear linear);
  std::unique_ptr<CpuKvUp> pack_kv_up(model::Linear linear, const TensorView& whole);
  std::shared_ptr<const InputGroups> groups_of(const TensorView& part);

  const BackendSetup& setup_;
  ThreadPool& threads_;
  bool paired_;
  std::weak_ptr<Mapping> storage_;  // Its matrices own it.
  size_t used_bytes_ = 0;
  // Those without act-order, which parts share.
  std::vector<std::shared_ptr<const InputGroups>> usual_groups_;
};

// Copies one row of W [out, in] back out of a matrix of one part.
void unpack_row(const CpuMatrix& matrix, int row, float* to);

}  // namespace lorafleet::kernels::cpu
