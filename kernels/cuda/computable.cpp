// Checks a model's type and shapes.
#include "kernels/cuda/computable.h"

#include <fmt/format.h>

#include "base/error.h"
#include "kernels/cuda/attention/attention.h"
#include "kernels/cuda/attention/delta_net.h"
#include "kernels/cuda/linear/heads.h"

namespace lorafleet::kernels::cuda {

void check_computable(const BackendSetup& setup) {
  const model::ModelSpec& spec = setup.spec;
  if (setup.pages.dtype == DType::kFloat32) {
    throw InputError(
        "the CUDA back end does not compute in float32: use --dtype bfloat16 or float16, or --device cpu");
  }
  const auto need_eights = [&](const char* name, int size) {
    if (size % 8 == 0) return;
    throw InputError(fmt::format("the CUDA back end needs {} to be a multiple of 8{}, not {}", name,
                                 setup.parallel() ? " on each rank" : "", size));
  };
  const auto need_at_most = [](const char* name, int size, int most) {
    if (size > most)
      throw InputError(fmt::format("the CUDA back end needs a {} of at most {}, not {}", name, most, size));
  };

  need_eights("hidden_size", spec.hidden);
  if (spec.has_mlp()) need_eights("intermediate_size", spec.intermediate);
  need_eights("an expert's intermediate size", spec.experts.intermediate);
  need_eights("the shared experts' intermediate size", spec.experts.shared_intermediate);
  need_eights("hidden_size_per_layer_input", spec.layer_input);
  need_eights("linear_value_head_dim", spec.delta.value_dim);
  need_at_most("linear_key_head_dim", spec.delta.key_dim, kMaxDeltaKeyDim);
  if (spec.delta.key_dim % kDeltaKeyStep != 0) {
    throw InputError(fmt::format("the CUDA back end needs linear_key_head_dim to be a multiple of {}, not {}",
                                 kDeltaKeyStep, spec.delta.key_dim));
  }
  if (!spec.latent.used()) {
    need_eights("head_dim", spec.head_dim);
    need_eights("global_head_dim", spec.attention.wide_heads.head_dim);
    return need_at_most("head_dim", spec.widest_head(), kMaxWideHeadDim);
  }
  need_eights("q_lora_rank", spec.latent.query_rank);
  need_eights("kv_lora_rank", spec.latent.kv_rank);
  need_eights("qk_rope_head_dim", spec.rope.rotary_dim);
  need_eights("qk_nope_head_dim", spec.head_dim - spec.rope.rotary_dim);
  need_eights("v_head_dim", spec.latent.value_dim);
  need_at_most("kv_lora_rank", spec.latent.kv_rank, kMaxKvRank);
  need_at_most("qk_rope_head_dim", spec.rope.rotary_dim, kMaxLatentRotaryDim);
  need_at_most("qk_nope_head_dim + qk_rope_head_dim", spec.head_dim, kMaxHeadDim);
}

}  // namespace lorafleet::kernels::cuda
