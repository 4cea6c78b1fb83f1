// Latent attention for long prompts. It makes keys and values of the latents, a few heads at a time, and
// gives them to the ordinary wide kernel, whose heads are a third as wide as the latents.
#pragma once

#include "kernels/cuda/attention/latent.h"
#include "kernels/cuda/linear/base_products.h"

namespace lorafleet::kernels::cuda {

// Some heads of one run.
struct Expansion {
  LatentHeads from;
  int first_row = 0;
  int rows = 0;
  int positions = 0;
  int first_head = 0;
  KvView kv;                     // In scratch space, with its pages in order. Values are padded with zeros.
  uint16_t* latents = nullptr;   // [padded positions, kv_rank]
  uint16_t* rotary = nullptr;    // [padded positions, rotary_dim]
  uint16_t* products = nullptr;  // [padded positions, heads, plain_dim + value_dim]
  uint16_t* queries = nullptr;   // [rows, heads, head_dim], and then in their place the results.
};

// `pages` is the run's table. Past its positions, this writes zeros.
void gather_latents(const Queue& queue, const Expansion& expansion, const KvView& cached, const int* pages,
                    int padded_positions);
// One pass of the run's LoRAs on kv_up, as plain matrices for cuBLASLt. Ranks that it lacks are zeros.
struct PlainLora {
  uint16_t* a = nullptr;  // [kRowPassRanks, kv_rank]
  uint16_t* b = nullptr;  // [heads × (plain_dim + value_dim), kRowPassRanks], with the scale.
};
void unpack_lora(const Queue& queue, const Expansion& expansion, int pass, const PlainLora& to);
// Writes `kv` and `queries`.
void spread_heads(const Queue& queue, const Expansion& expansion);
void collect_heads(const Queue& queue, const Expansion& expansion);

class ExpandedLatents {
 public:
  ExpandedLatents(const BackendSetup& setup, const DeviceInfo& device, BaseProducts& products,
                  Copier& copier);

  // Chooses the runs to expand, and returns their rows. Gains and shifts need the absorbed form.
  std::vector<Range> stage(const Batch& batch, const StepView& step, Upload& upload);
  // After the absorbed form, whose results for these rows it replaces.
  void run(const StepView& step, const LatentAttentionArgs& args, const LatentHeads& heads) const;

 private:
  struct Chosen {
    Run run;
    int first_row = 0;
    int heads_at_once = 0;
    int lora_passes = 0;  // The most in any layer.
    UnitRange units;
  };

  // Writes the expansion's `products`.
  void multiply(const Queue& queue, const Expansion& expansion, const CudaMatrix& kv_up,
                int lora_passes) const;

  const BackendSetup& setup_;
  BaseProducts& base_products_;
  LatentShape shape_;
  int processors_;
  int most_positions_;  // 0 if the model's layers cannot be expanded.
  int head_positions_;  // The scratch space holds so many positions of one head.
  std::vector<Chosen> chosen_;
  DeviceArray<AttentionUnit> units_;
  DeviceArray<int> pages_;
  DeviceArray<uint16_t> latents_;
  DeviceArray<uint16_t> rotary_;
  DeviceArray<uint16_t> products_;
  DeviceArray<uint16_t> kv_;
  DeviceArray<uint16_t> queries_;
  DeviceArray<uint16_t> lora_a_;
  DeviceArray<uint16_t> lora_b_;
  DeviceArray<uint16_t> shrunk_;  // [padded positions, kRowPassRanks]
};

}  // namespace lorafleet::kernels::cuda
