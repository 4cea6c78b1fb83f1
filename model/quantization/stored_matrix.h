// A matrix that a checkpoint stores quantized, read in place.
#pragma once

#include <string>

#include "base/tensor.h"
#include "model/quantization/checked_matrix.h"
#include "model/quantization/code_grid.h"

namespace lorafleet::model {

class StoredMatrix final : public CheckedMatrix {
 public:
  // Views of mapped tensors, whose shapes have been checked.
  struct Tensors {
    std::string codes_name;
    std::string scales_name;
    CodeGrid codes;
    CodeGrid zeros;                        // Without `data`, all are the middle of the codes' range.
    TensorView scales;                     // [blocks of rows, groups]
    const std::byte* exponents = nullptr;  // In place of the scales' `data`: each is 2^(byte - 127).
    int exponent_step = 1;                 // In rows of those, from one of this matrix's to the next.
    int64_t block_rows = 1;                // So many rows share a row of scales and of zero points.
    const std::byte* groups = nullptr;     // With act-order: an int32 for each input, within the groups.
    float scale_factor = 1;                // It multiplies every scale.
  };

  StoredMatrix(WeightFormat weight_format, int64_t outputs, int64_t inputs, Tensors tensors)
      : CheckedMatrix(weight_format, outputs, inputs), tensors_(std::move(tensors)) {}

  int group_of(int64_t input) const override;
  void read(int64_t row, std::span<uint8_t> codes, std::span<float> scales,
            std::span<uint8_t> zeros) const override;

 private:
  void check_values() const override;
  void read_scales(int64_t block, std::span<float> scales) const;

  Tensors tensors_;
};

}  // namespace lorafleet::model
