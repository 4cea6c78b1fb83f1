// Causal attention over paged keys and values, on the tensor cores.
#pragma once

#include <cstdint>

#include "kernels/backend.h"
#include "kernels/cuda/device/device.h"
#include "kernels/cuda/device/upload.h"
#include "kernels/cuda/slots.h"
#include "kernels/work_list.h"

namespace lorafleet::kernels::cuda {

inline constexpr int kMaxHeadDim = 256;
inline constexpr int kMaxKvRank = 512;
inline constexpr int kMaxLatentRotaryDim = 64;

struct AttentionCall {
  SlotsView slots;
  KvView kv;
  int window = 0;
  float scale = 0;
  const uint16_t* queries = nullptr;
  uint16_t* out = nullptr;
  const float* sinks = nullptr;
  float cap = 0;

  const AttentionUnit* units = nullptr;
  const int* unit_count = nullptr;  // Of the narrow ones.
  float* partials = nullptr;        // [partial, KV head, query, head_dim + 8]
  int* arrivals = nullptr;          // [partial, KV head]; zeros between launches.
};

void attend_narrow(const Queue& queue, const AttentionCall& call, int max_units);
void attend_wide(const Queue& queue, const AttentionCall& call, int units);
// The same where some units have splits.
void attend_wide_splits(const Queue& queue, const AttentionCall& call, int units);
// A query is as wide as a cached position, and its output the first `kv_rank` columns of one as wide. Units
// are narrow. With a `kv_rank` of 0, it is ordinary attention for heads above kMaxHeadDim.
void attend_latents(const Queue& queue, const AttentionCall& call, int kv_rank, int max_units);
// How many blocks of those two kernels a processor holds.
int resident_narrow_blocks(const Queue& queue, const KvView& kv);
int resident_latent_blocks(const Queue& queue, const KvView& kv, int kv_rank);

// The work list and scratch space of a step's attention, in the layers with one shape of heads.
class Attention {
 public:
  Attention(const BackendSetup& setup, model::HeadShape heads, const DeviceInfo& device, cudaStream_t stream);

  // Whether a step that could replay a graph is better off with wide units, as a short turn on a long prefix
  // is.
  bool wants_wide(const Batch& batch) const;
  // The runs whose rows are `left_out` get no units.
  void stage(const Batch& batch, int bucket, Forms forms, Upload& upload,
             std::span<const Range> left_out = {});
  // Fills in the last four fields of `call`.
  void run(const Queue& queue, AttentionCall call) const;
  void poison(cudaStream_t stream) const { partials_.poison(stream); }

 private:
  Tuning tuning_;
  int kv_rank_;  // 0 for ordinary attention.
  bool narrow_only_;
  int group_;
  int resident_units_;  // So many narrow units fill the GPU.
  DeviceArray<AttentionUnit> units_;
  DeviceArray<int> unit_count_;
  DeviceArray<int> arrivals_;
  DeviceArray<float> partials_;
  int narrow_launched_ = 0;
  int wide_ = 0;
  bool wide_has_splits_ = false;
};

}  // namespace lorafleet::kernels::cuda
