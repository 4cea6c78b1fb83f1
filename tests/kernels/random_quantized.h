// A quantized matrix of random codes, scales and zero points, and its weights in float64.
#pragma once

#include "tests/kernels/table.h"

namespace lorafleet::kernels {

struct PartFormat {
  WeightFormat format;
  bool act_order = false;
  int tp_ranks = 1;  // The matrix is so many times as wide and as high as the part, which is its last slice.
};

class RandomQuantized final : public QuantizedMatrix {
 public:
  // The weights' standard deviation is about 1 / √cols.
  RandomQuantized(const PartFormat& part, int rows, int cols, uint64_t seed);

  int group_of(int64_t input) const override { return groups_of_inputs_[input]; }
  void read(int64_t row, std::span<uint8_t> codes, std::span<float> scales,
            std::span<uint8_t> zeros) const override;

  TensorView part() const;
  Grid part_weights() const;

 private:
  int rows_;
  int cols_;
  uint64_t key_;
  std::vector<int> groups_of_inputs_;
};

}  // namespace lorafleet::kernels
