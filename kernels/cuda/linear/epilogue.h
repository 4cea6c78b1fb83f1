// The kernels that follow a GEMM, each of which also adds the adapters' delta and the bias; and the
// embedding.
#pragma once

#include <cstdint>

#include "kernels/cuda/device/device.h"
#include "kernels/cuda/lora/lora.h"
#include "kernels/cuda/slots.h"
#include "kernels/extras.h"
#include "model/spec.h"

namespace lorafleet::kernels::cuda {

// A linear layer's result: y + delta + bias.
struct LinearResult {
  void* y = nullptr;                   // [rows, cols]: float32 where an epilogue says so.
  const uint16_t* delta = nullptr;     // The same shape; null if the step has no adapter.
  const uint8_t* row_parts = nullptr;  // Which parts of each row have a delta.
  const float* bias = nullptr;         // Or null.
  int cols = 0;
  int part_ends[kMaxParts - 1] = {};
};

// Where a row's new residual goes, and its norm.
struct NormedResidual {
  float* residual = nullptr;
  float multiplier = 1;  // Of the embedding, or of what is added to the residual.
  const float* weight = nullptr;
  const float* bias = nullptr;  // Null for an RMS norm.
  float epsilon = 0;
  int cols = 0;
  uint16_t* out = nullptr;
};

struct RopeView {
  const float* frequencies = nullptr;  // [2, rotary_dim / 2]: the short ones, then the long ones.
  int rotary_dim = 0;
  int head_dim = 0;
  float factor = 1;
  float* turns = nullptr;  // [rows, 2, head_dim]: what multiplies an element, and what its partner.
  const int* coordinates =
      nullptr;  // [rows, 3], or null. With them, each frequency's axis follows `frequencies`.
};

struct StoreKvArgs {
  const float* query_norm = nullptr;  // Or null, both.
  const float* key_norm = nullptr;
  float epsilon = 0;
  RopeView rope;
  KvView kv;
  uint16_t* queries = nullptr;
};

struct ActivateArgs {
  model::Activation activation = model::Activation::kSilu;
  bool gated = false;
  const int* chosen_rows = nullptr;  // Null for the first `rows`.
  uint16_t* out = nullptr;
};

struct EmbeddingTables {
  const uint16_t* tokens = nullptr;
  const uint16_t* positions = nullptr;  // Or null.
  int vocab = 0;                        // The rows of `tokens`.
  bool looked_up = false;               // `tokens` has an entry for each row of the step instead.
};

// Norms that a row's adapter may replace.
struct OwnNorm {
  ExtrasView extras;
  int site = 0;
};

struct HeadNorms {
  ExtrasView extras;
  int query_site = 0;
  int key_site = 0;
};

// `rows` is the step's bucket.
void embed_rows(const Queue& queue, const SlotsView& slots, int rows, const EmbeddingTables& tables,
                const NormedResidual& to);
void add_and_norm(const Queue& queue, const SlotsView& slots, int rows, const LinearResult& result,
                  const NormedResidual& to);
// After embed_rows and add_and_norm: each does over the rows that adapters' extras change.
void embed_again(const Queue& queue, const SlotsView& slots, int rows, const EmbeddingTables& tables,
                 const NormedResidual& to, const OwnNorm& norm);
void norm_again(const Queue& queue, int rows, const NormedResidual& to, const OwnNorm& norm);
// On several ranks, in place of embed_rows and embed_again. The rank that holds a row's token, which is one
// of `own`, makes its whole residual, and the others zeros. After the all-reduce comes norm_rows.
void embed_own_rows(const Queue& queue, const SlotsView& slots, int rows, const EmbeddingTables& tables,
                    Range own, const NormedResidual& to, const ExtrasView* extras);
void norm_rows(const Queue& queue, const SlotsView& slots, int rows, const NormedResidual& to);
// Before an all-reduce: y += the delta, which has only the columns of `window`.
void add_delta(const Queue& queue, int rows, LinearResult result, Range window);
// Once a step, before any store_kv.
void compute_turns(const Queue& queue, const SlotsView& slots, int rows, const RopeView& rope);
// `result` is in float32. `own_norms` is null if no row has any.
void store_kv(const Queue& queue, const SlotsView& slots, int rows, const LinearResult& result,
              const StoreKvArgs& args, const HeadNorms* own_norms);
void activate(const Queue& queue, const SlotsView& slots, int rows, const LinearResult& result,
              const ActivateArgs& args);
void store_rows(const Queue& queue, int rows, const LinearResult& result, uint16_t* out);
// `logits` [rows, stride] holds y.
void add_to_logits(const Queue& queue, int rows, const LinearResult& result, float* logits, int stride);
// Caps them too, unless `cap` is 0.
void multiply_logits(const Queue& queue, int rows, float multiplier, float cap, float* logits, int stride);

}  // namespace lorafleet::kernels::cuda
