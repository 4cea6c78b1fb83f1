// What the backward pass needs of a device. All its memory lies in pages of the pool that the scheduler
// leases.
#pragma once

#include <span>
#include <variant>
#include <vector>

#include "kernels/operations.h"
#include "kernels/training/attention_work.h"
#include "kernels/training/delta_work.h"
#include "kernels/training/experts_work.h"
#include "kernels/training/optimizer_work.h"
#include "kernels/training/row_work.h"

namespace lorafleet::kernels {

using Work = std::variant<ClearRows, CopyRows, NormBack, ActivateRows, ActivateBack, CombineBack, SumLogits,
                          LogitsBack, SoftmaxBack, HeadsBack, PairsBack, AddPairs, RouteBack, ConvolveAgain,
                          StateBack, ScalesBack, ConvolveBack, SumSquares, AdamStep>;

// multiply_back unpacks the weights of so many outputs at a time.
inline constexpr int kUnpackedOutputs = 1024;

constexpr size_t back_scratch_floats(int inputs, int rows) {
  return size_t{kUnpackedOutputs} * (inputs + rows + 32);
}

// For the thread that runs steps. Calls take effect in order, behind the steps that it has started.
class Training {
 public:
  virtual ~Training() = default;

  virtual std::byte* page(int index) const = 0;  // Pages with neighbouring numbers are neighbours.
  virtual int cols_of(const Rows& rows) const = 0;
  virtual const float* floats_of(const Vector* vector) const = 0;  // Null for null.
  virtual int state_key_run() const = 0;                           // StartState::key_run.

  // These two wait for the device.
  virtual void upload(void* to, const void* from, size_t bytes) = 0;
  virtual void download(void* to, const void* from, size_t bytes) = 0;

  // ---- Copies of what the running step, or the last, has computed.
  virtual void keep_rows(const Rows& rows, const Table& to) = 0;
  virtual std::vector<RoutedPair> routes(int rows) = 0;  // The last router's. It waits for the device.
  // A row of `to` is one position's keys and then its values, from position 0 on.
  virtual void read_kv(int slot, const model::CachePlace& cache, const Table& to) = 0;

  virtual void run(const Work& work) = 0;
  // None of the products writes what another reads or writes.
  virtual void multiply(std::span<const TableProduct> products) = 0;
  // in_gradient += y_gradient × W, with the weights of one expert if they are experts'.
  virtual void multiply_back(const Matrix& weight, int expert, const Table& y_gradient,
                             const Table& in_gradient, float* scratch) = 0;
  // Leaves the sum over the ranks on each.
  virtual void add_up(const Table& table) = 0;
};

}  // namespace lorafleet::kernels
