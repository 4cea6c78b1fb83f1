// What the device knows of each running request, and of each row of a step.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/backend.h"
#include "kernels/cuda/device/device.h"
#include "kernels/cuda/device/upload.h"

namespace lorafleet::kernels::cuda {

// model::Sampling, with its lists kept apart.
struct SlotSettings {
  uint64_t seed = 0;
  uint32_t choice = 0;
  float temperature = 0;
  float top_p = 0;
  int top_k = 0;
  float min_p = 0;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  float repetition_penalty = 0;
  int min_tokens = 0;
  int top_logprobs = 0;
  int biases = 0;
  int stop_tokens = 0;
  int allowed_tokens = 0;
  int barred_tokens = 0;
  int processed_logprobs = 0;
  int prompt_length = 0;
  int long_rope = 0;
};

// A row that only pads the step to its bucket has slot -1.
struct alignas(8) RowPlace {
  int slot = -1;
  int position = 0;
};

struct SlotsView {
  const RowPlace* rows = nullptr;                  // [the step's bucket]
  const SlotSettings* settings = nullptr;          // [slots]
  const model::TokenValue* biases = nullptr;       // [slots, kMaxLogitBiases]
  const model::Token* stop_tokens = nullptr;       // [slots, kMaxStopTokens]
  const model::Token* allowed_tokens = nullptr;    // [slots, kMaxAllowedTokens]
  const model::Token* barred_sequences = nullptr;  // [slots, kMaxBarredTokens]
  model::Token* tokens = nullptr;                  // [slots, max_tokens]
  const int* pages = nullptr;                      // [slots, cache groups, table_pages]
  int max_tokens = 0;
  int max_pages = 0;  // From one slot's tables to the next's.
  int table_pages = 0;

  // With `pages` at the tables of that cache group.
  SlotsView of_group(int group) const {
    SlotsView view = *this;
    view.pages += static_cast<int64_t>(group) * table_pages;
    return view;
  }
};

// One layer's keys and values. A page is [layer of the cache group, keys or values, KV head, token,
// head_dim]; with latent attention, [layer, token, head_dim].
struct KvView {
  void* layer = nullptr;  // Within page 0.
  int64_t page_elements = 0;
  int page_shift = 0;  // A page has 2^page_shift tokens.
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  bool in_fp8 = false;
};

// One delta net's state: see model::StateLayout.
struct StateView {
  float* pool = nullptr;
  int page_floats = 0;
  int blocks_per_page = 0;
  int first_block = 0;  // Among those in a slot's pages.
  model::StateLayout layout;
};

inline int cached_head_dim(const model::ModelSpec& spec, model::HeadShape heads) {
  return spec.latent.used() ? spec.kv_elements() : heads.head_dim;
}

class Slots {
 public:
  Slots(const BackendSetup& setup, cudaStream_t stream);

  // Adds the batch's openings, changes and rows to `upload`.
  void stage(const Batch& batch, int bucket, Upload& upload) const;
  SlotsView view() const;

 private:
  void stage_opening(const SlotOpening& opening, Upload& upload) const;
  void stage_pages(std::span<const PageChange> changes, Upload& upload) const;
  void stage_rows(std::span<const Run> runs, int bucket, Upload& upload) const;

  int max_tokens_;
  int table_pages_;
  int max_pages_;
  DeviceArray<RowPlace> rows_;
  DeviceArray<SlotSettings> settings_;
  DeviceArray<model::TokenValue> biases_;
  DeviceArray<model::Token> stop_tokens_;
  DeviceArray<model::Token> allowed_tokens_;
  DeviceArray<model::Token> barred_sequences_;
  DeviceArray<model::Token> tokens_;
  DeviceArray<int> pages_;
};

}  // namespace lorafleet::kernels::cuda
