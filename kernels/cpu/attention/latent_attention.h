// Latent attention: takes queries into the latent's space, attends there, and takes the result back.
#pragma once

#include "kernels/cpu/attention/attention.h"
#include "kernels/cpu/linear/linear.h"

namespace lorafleet::kernels::cpu {

// One head's key or value rows of kKvUp, and the columns of the step's rows that they map onto each other.
struct HeadProduct {
  bool to_latent = false;
  int first_output = 0;  // Of the module.
  const CpuRows* heads = nullptr;
  int head_col = 0;
  int head_size = 0;
  const CpuRows* latents = nullptr;
  int latent_col = 0;
  int latent_size = 0;
};

class LatentAttention {
 public:
  // All three must outlive this.
  LatentAttention(Context& context, const Extras& extras, Attention& attention);

  void run(const LatentAttentionArgs& args);

  size_t scratch_bytes() const { return absorbed_->values.bytes() + gained_->values.bytes(); }
  void poison() const;

 private:
  void absorb_keys(const LatentAttentionArgs& args, int head, RowRange rows) const;
  void apply_values(const LatentAttentionArgs& args, int head, RowRange rows) const;
  void add_loras(const LatentAttentionArgs& args, RowRange rows, const HeadProduct& product) const;

  Context& context_;
  const Extras& extras_;
  Attention& attention_;
  int plain_;                          // A query's elements that are not rotary.
  std::unique_ptr<CpuRows> gained_;    // [rows, heads × plain]: those, times DoRA's gain.
  std::unique_ptr<CpuRows> absorbed_;  // [rows, heads × kv_elements]: queries, and later means of latents.
};

}  // namespace lorafleet::kernels::cpu
