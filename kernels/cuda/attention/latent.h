// Latent attention, with kv_up absorbed: the heads attend in the latent's space, to one vector a position.
#pragma once

#include "kernels/cuda/attention/attention.h"
#include "kernels/cuda/linear/product.h"
#include "kernels/cuda/lora/row_loras.h"
#include "kernels/cuda/step_view.h"

namespace lorafleet::kernels::cuda {

struct LatentShape {
  int heads = 0;
  int plain_dim = 0;  // Of a query or a key, before its rotary part.
  int rotary_dim = 0;
  int value_dim = 0;
  int kv_rank = 0;
  int query_rank = 0;
  bool interleaved = false;

  constexpr int head_dim() const { return plain_dim + rotary_dim; }
  constexpr int cached_dim() const { return kv_rank + rotary_dim; }
  // Among kv_up's outputs.
  constexpr int first_key_row(int head) const { return head * (plain_dim + value_dim); }
};

LatentShape latent_shape_of(const model::ModelSpec& spec);

// A part for each head.
struct KvUpMatrix final : Matrix {
  std::unique_ptr<PackedMatrix> keys;    // Transposed: [kv_rank, plain_dim].
  std::unique_ptr<PackedMatrix> values;  // [value_dim, kv_rank]
  std::unique_ptr<CudaMatrix> whole;     // As stored, for latent_expanded.h.
};

std::unique_ptr<KvUpMatrix> load_kv_up(const BackendSetup& setup, const TensorView& weight,
                                       WeightSender& sender);
std::unique_ptr<KvUpMatrix> random_kv_up(const BackendSetup& setup, float amplitude, uint64_t seed,
                                         const Queue& queue, Copier& copier);

struct StoreLatentsArgs {
  LatentShape shape;
  const float* query_norm = nullptr;
  const float* kv_norm = nullptr;
  float epsilon = 0;
  HeadNorms own_norms;  // Without rows if no adapter of the step replaces a norm.
  RopeView rope;
  KvView kv;
  uint16_t* query_latent = nullptr;
};

// `result` is in float32.
void store_latents(const Queue& queue, const SlotsView& slots, int rows, const LinearResult& result,
                   const StoreLatentsArgs& args);

// One layer's heads on their way into the latent's space and back.
struct LatentHeads {
  LatentShape shape;
  const RowPlace* rows = nullptr;
  RopeView rope;
  ExtrasView extras;  // Without rows if no adapter of the step has a gain or a shift.
  int site = 0;       // Of kv_up.
  RowLoras loras;
  int entry = 0;                      // Of kv_up, in an adapter's table.
  const uint16_t* queries = nullptr;  // [rows, heads, head_dim]
  uint16_t* plain = nullptr;          // [rows, heads, plain_dim]
  uint16_t* absorbed = nullptr;       // [rows, heads, cached_dim]
  uint16_t* out = nullptr;            // [rows, heads, value_dim]
};

// Rotates the queries' rotary parts into `absorbed`, and puts their plain parts × the keys' gain into
// `plain`.
void split_queries(const Queue& queue, int rows, const LatentHeads& heads);
// After the product with the key rows, and after that with the value rows.
void adapt_keys(const Queue& queue, int rows, const LatentHeads& heads);
void adapt_values(const Queue& queue, int rows, const LatentHeads& heads);

class LatentAttention {
 public:
  LatentAttention(const BackendSetup& setup, const Attention& attention);

  // ExpandedLatents applies the LoRAs of the `expanded` runs, and finds them by each run's first row. The
  // runs' other rows are listed with none.
  void stage(const Batch& batch, const StepView& step, Forms forms, Upload& upload,
             std::span<const Range> expanded);
  LatentHeads run(const StepView& step, const LatentAttentionArgs& args) const;
  void poison(cudaStream_t stream) const;

 private:
  const model::ModelSpec& spec_;
  const Attention& attention_;
  LatentShape shape_;
  RowLoraLists lora_lists_;
  RowLoras loras_;
  DeviceArray<uint16_t> plain_;
  DeviceArray<uint16_t> absorbed_;  // The queries, and then in their place the means of the latents.
};

}  // namespace lorafleet::kernels::cuda
