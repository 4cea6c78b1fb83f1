// A quantized matrix that comes from a checkpoint, and so may hold what no kernel can compute with.
#pragma once

#include <mutex>

#include "base/quantized.h"

namespace lorafleet::model {

class CheckedMatrix : public QuantizedMatrix {
 public:
  using QuantizedMatrix::QuantizedMatrix;

  // Throws InputError, naming a tensor with a value that is not finite. The first call reads the whole
  // matrix, so it comes just before the matrix is used. Any thread may call it.
  void check() const {
    const std::scoped_lock lock(checking_);
    if (checked_) return;
    check_values();
    checked_ = true;
  }

 private:
  virtual void check_values() const = 0;

  mutable std::mutex checking_;  // Ranks that ask together wait for one check, which uses all cores.
  mutable bool checked_ = false;
};

}  // namespace lorafleet::model
