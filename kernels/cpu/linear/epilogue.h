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

// values ×= activation(gates)
void multiply_by_activated(model::Activation activation, const float* gates, float* values, int count);
// Each value v becomes cap × tanh(v / cap).
void cap_values(float cap, float* values, int count);

// What norms that span heads divide by, squared and without their epsilon.
struct MeanSquares {
  float queries = 0;
  float keys = 0;
};

// Of this rank's heads in a row of queries, keys and values.
MeanSquares mean_squares_of(const model::ModelSpec& spec, const float* qkv);

struct QkvRow {
  int row = 0;
  int modules = 0;       // Of the linear layer.
  float* qkv = nullptr;  // Is overwritten.
  MeanSquares spanned;
  float* queries = nullptr;
};

// StoreKv for one row of the step.
void store_kv(const Context& context, const StoreKv& store, const QkvRow& row);

// StoreLatents likewise. `query_latent` is null if the model has none.
void store_latents(const Context& context, const StoreLatents& store, int row, float* latents,
                   float* query_latent);
// The rotary part of a latent model's query or key. Pairs come out as Rope has them, however they came in.
void rotate_latent_part(const Context& context, int row, const float* in, float* out);

}  // namespace lorafleet::kernels::cpu
