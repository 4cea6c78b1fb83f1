// The end of a step on several ranks: the logits go to rank 0, and the tokens that it draws go to all.
#pragma once

#include <vector>

#include "kernels/cpu/context.h"
#include "kernels/cpu/handles.h"

namespace lorafleet::kernels::cpu {

class Gathering {
 public:
  explicit Gathering(const Context& context);

  // Where the head stores this rank's logits.
  CpuRows& own_logits() { return *own_; }
  void gather_logits(const CpuRows& whole);
  void share_tokens();

  size_t scratch_bytes() const { return own_->values.bytes() + all_.bytes(); }

 private:
  const Context& context_;
  std::unique_ptr<CpuRows> own_;
  MappedArray<float> all_;  // On rank 0: [ranks, logit rows, own_->stride]
  std::vector<model::Token> tokens_;
};

}  // namespace lorafleet::kernels::cpu
