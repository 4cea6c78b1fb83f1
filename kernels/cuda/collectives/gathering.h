// The end of a step on several ranks: the logits go to rank 0, and the tokens that it draws go to all.
#pragma once

#include "kernels/backend.h"
#include "kernels/cuda/slots.h"
#include "kernels/cuda/tensors.h"

namespace lorafleet::kernels::cuda {

enum class TokenMove : uint8_t { kFromSlots, kToSlots };

// tokens[i] is the slot's token at places[i].
void move_tokens(const Queue& queue, const SlotsView& slots, const RowPlace* places, model::Token* tokens,
                 int count, TokenMove move);

class Gathering {
 public:
  Gathering(const BackendSetup& setup, cudaStream_t stream);

  void stage(const Batch& batch, Upload& upload);
  // Where the head stores this rank's logits.
  CudaRows& own_logits() { return own_; }
  void gather_logits(const Queue& queue, const CudaRows& whole) const;
  void share_tokens(const Queue& queue, const SlotsView& slots) const;

 private:
  size_t row_floats() const { return padded(own_.cols()); }

  const BackendSetup& setup_;
  CudaRows own_;
  DeviceArray<float> all_;  // On rank 0: [ranks, logit rows, row_floats]
  DeviceArray<RowPlace> places_;
  DeviceArray<model::Token> tokens_;
  int rows_ = 0;
};

}  // namespace lorafleet::kernels::cuda
