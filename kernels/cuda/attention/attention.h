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
// A query is as wide as a cached position, and its output the first `kv_rank` columns of one as wide. Units
// are narrow.
void attend_latents(const Queue& queue, const AttentionCall& call, int kv_rank, int max_units);

// For heads above kMaxHeadDim. Units are narrow.
void attend_large_heads(const Queue& queue, const AttentionCall& call, int max_units);

// The work list and scratch space of a step's attention, in the layers with one shape of heads.
class Attention {
 public:
  Attention(const BackendSetup& setup, model::HeadShape heads, const DeviceInfo& device, cudaStream_t stream);

  void stage(const Batch& batch, int bucket, Forms forms, Upload& upload);
  // Fills in the last four fields of `call`.
  void run(const Queue& queue, AttentionCall call) const;
  void poison(cudaStream_t stream) const { partials_.poison(stream); }

 private:
  int kv_rank_;  // 0 for ordinary attention.
  bool large_heads_;
  int group_;
  int resident_units_;  // So many narrow units fill the GPU.
  DeviceArray<AttentionUnit> units_;
  DeviceArray<int> unit_count_;
  DeviceArray<float> partials_;
  DeviceArray<int> arrivals_;
  int narrow_launched_ = 0;
  int wide_ = 0;
};

}  // namespace lorafleet::kernels::cuda
