// Latent attention's kv_up as two float matrices for each head, which is how both back ends multiply by it.
#pragma once

#include <vector>

#include "base/error.h"
#include "model/spec.h"

namespace lorafleet::kernels {

struct HeadMatrices {
  // `spec` is the rank's own. A quantized `kv_up` is dequantized.
  HeadMatrices(const model::ModelSpec& spec, const TensorView& kv_up) : floats(kv_up.floats()) {
    const int plain = spec.head_dim - spec.rope.rotary_dim;
    const int head_rows = plain + spec.latent.value_dim;
    invariant(kv_up.rows == spec.heads * head_rows && kv_up.cols == spec.latent.kv_rank,
              "a matrix has its linear layer's shape");
    const TensorView all = {std::as_bytes(std::span(floats)).data(), DType::kFloat32, kv_up.rows, kv_up.cols,
                            kv_up.cols};
    for (int64_t first = 0; first < all.rows; first += head_rows) {
      keys.push_back(all.slice({first, plain}, {0, all.cols}).transposed());
      values.push_back(all.slice({first + plain, spec.latent.value_dim}, {0, all.cols}));
    }
  }
  HeadMatrices(const HeadMatrices&) = delete;
  HeadMatrices& operator=(const HeadMatrices&) = delete;

  std::vector<float> floats;
  std::vector<TensorView> keys;    // From a query's plain part to the latent.
  std::vector<TensorView> values;  // From the latent to a value.
};

}  // namespace lorafleet::kernels
