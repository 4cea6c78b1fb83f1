// A float matrix that is quantized row by row as it is read, for --quantization.
#pragma once

#include <string>

#include "base/tensor.h"
#include "model/quantization/checked_matrix.h"

namespace lorafleet::model {

// Rounds to the nearest code, and to the even one of two. FP8 and 8 bits are symmetric, and their largest
// code is the group's largest magnitude. The 16 codes of 4 bits span the group's values and 0.
class RoundedMatrix final : public CheckedMatrix {
 public:
  // `weights` is a whole module's, so that no rank's result depends on the split. `name` is for messages.
  RoundedMatrix(WeightFormat weight_format, const TensorView& weights, std::string name)
      : CheckedMatrix(weight_format, weights.rows, weights.cols), weights_(weights), name_(std::move(name)) {}

  void read(int64_t row, std::span<uint8_t> codes, std::span<float> scales,
            std::span<uint8_t> zeros) const override;
  const TensorView& weights() const { return weights_; }

 private:
  void check_values() const override;

  TensorView weights_;
  std::string name_;
};

// What the checkpoint holds of a whole module: `weights` themselves, unless they are a RoundedMatrix.
TensorView unrounded(const TensorView& weights);

}  // namespace lorafleet::model
