// The kernels that follow a GEMM, each of which also adds the adapters' delta and the bias; and the
// embedding.
#pragma once

#include <cstdint>

#include "kernels/cuda/device.h"
#include "kernels/cuda/lora.h"
#include "kernels/cuda/slots.h"
#include "model/spec.h"

namespace lorafleet::kernels::cuda {

// A linear layer's result: y + delta + bias.
struct LinearResult {
  const void* y = nullptr;             // [rows, cols]: float32 for store_kv and add_to_logits.
  const uint16_t* delta = nullptr;     // The same shape; null if the step has no adapter.
  const uint8_t* row_parts = nullptr;  // Which parts of each row have a delta.
  const float* bias = nullptr;         // Or null.
  int cols = 0;
  int part_ends[kMaxParts - 1] = {};
};

// Where a row's new residual goes, and its norm.
struct NormedResidual {
  float* residual = nullptr;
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

// `rows` is the step's bucket. `positions` may be null.
void embed_rows(const Queue& queue, const SlotsView& slots, int rows, const uint16_t* tokens,
                const uint16_t* positions, const NormedResidual& to);
void add_and_norm(const Queue& queue, const SlotsView& slots, int rows, const LinearResult& result,
                  const NormedResidual& to);
// Once a step, before any store_kv.
void compute_turns(const Queue& queue, const SlotsView& slots, int rows, const RopeView& rope);
void store_kv(const Queue& queue, const SlotsView& slots, int rows, const LinearResult& result,
              const StoreKvArgs& args);
void activate(const Queue& queue, const SlotsView& slots, int rows, const LinearResult& result,
              const ActivateArgs& args);
// `logits` is result.y.
void add_to_logits(const Queue& queue, int rows, const LinearResult& result, float* logits);

}  // namespace lorafleet::kernels::cuda
