// A matrix of random weights that costs next to nothing to make or to read, for dummy weights.
#pragma once

#include <vector>

#include "base/tensor.h"

namespace lorafleet::model {

// Uniform in ±amplitude. Each row is a window on one run of random values.
class RandomMatrix final : public QuantizedMatrix {
 public:
  RandomMatrix(WeightFormat weight_format, int64_t outputs, int64_t inputs, float amplitude, uint64_t seed);

  // The format may be float.
  TensorView view() const;

  void read(int64_t row, std::span<uint8_t> codes, std::span<float> scales,
            std::span<uint8_t> zeros) const override;

 private:
  std::vector<float> values_;
  std::vector<uint8_t> codes_;
  float scale_ = 0;
};

}  // namespace lorafleet::model
