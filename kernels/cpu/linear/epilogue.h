// The element-wise work that follows a matrix product.
#pragma once

#include "kernels/cpu/context.h"
#include "kernels/cpu/linear/gemm.h"

namespace lorafleet::kernels::cpu {

// Where the sums [rows.count, 32] of one panel belong.
struct Destination {
  const CpuRows* to = nullptr;
  RowRange rows;
  int first_col = 0;
  int cols = 0;
};

void store_sums(const float* sums, const Destination& destination);
void add_sums(const float* sums, const Destination& destination);
void multiply_by(float factor, float* values, int count);
// to += factor × values.
void add_multiple(float factor, const float* values, float* to, int count);
// Stores activation(sums) × up, or activation(sums) if `up` is null.
void store_activated(model::Activation activation, const float* sums, const float* up,
                     const Destination& destination);

// `out` may be `in`.
void normalize(const Norm& norm, const float* in, float* out, int count);

// StoreKv for one row of the step. `qkv` is its queries, keys and values, and is overwritten.
void store_kv(const Context& context, const StoreKv& store, int row, float* qkv, float* queries);
// StoreLatents likewise. `query_latent` is null if the model has none.
void store_latents(const Context& context, const StoreLatents& store, int row, float* latents,
                   float* query_latent);
// The rotary part of a latent model's query or key. Pairs come out as Rope has them, however they came in.
void rotate_latent_part(const Context& context, int row, const float* in, float* out);

}  // namespace lorafleet::kernels::cpu
