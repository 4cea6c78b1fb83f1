// A quantized matrix of a GGUF file, read in place.
#pragma once

#include "formats/gguf/blocks.h"
#include "formats/safetensors.h"
#include "model/gguf/places.h"
#include "model/quantization/checked_matrix.h"

namespace lorafleet::model {

class GgufMatrix final : public CheckedMatrix {
 public:
  // `tensor` has the place's shape, and both outlive this. `copy` counts experts.
  GgufMatrix(const StoredTensor& tensor, const GgufPlace& place, int copy);

  void read(int64_t row, std::span<uint8_t> codes, std::span<float> scales,
            std::span<uint8_t> zeros) const override;
  void read_terms(int64_t row, std::span<BlockTerms> terms) const override;

 private:
  void check_values() const override;
  const uint8_t* blocks_of(int64_t row) const;
  void read_groups(int64_t row, std::span<float> scales, std::span<BlockTerms> terms) const;

  const StoredTensor& tensor_;
  const GgufType& type_;
  const GgufPlace& place_;
  int copy_;
};

}  // namespace lorafleet::model
