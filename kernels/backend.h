// What the decoder needs of a device. kernels/cpu and kernels/cuda implement it.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "adapter/adapter.h"
#include "kernels/batch.h"
#include "kernels/collectives.h"
#include "kernels/operations.h"
#include "kernels/tuning.h"
#include "model/pages.h"
#include "model/quantization/footprint.h"

namespace lorafleet::kernels {

// The scheduler keeps every step within these, so scratch space has a fixed size.
struct StepLimits {
  int max_rows = 0;
  int max_logit_rows = 0;
  int max_slots = 0;
  int max_model_len = 0;   // A slot holds at most this many tokens, the one drawn last included.
  int max_row_groups = 0;  // Bounds the sum, over rows and their adapters, of AdapterLayout::max_groups.
};

// Each of these makes steps faster, and can be turned off to find a fault.
struct CudaSwitches {
  bool graphs = true;
  bool early_starts = true;  // A kernel starts before the one in front of it has ended.
  bool side_stream = true;   // Adapters run beside the base GEMM.
};

struct BackendSetup {
  model::ModelSpec spec;    // The rank's own: see model::rank_spec.
  model::PageLayout pages;  // Its type is that of adapters and KV.
  StepLimits limits;
  int threads = 1;  // On a GPU they only load the weights.
  int max_extra_vocab = 0;
  model::TpRank tp_rank;
  Collectives* collectives = nullptr;  // Needed for steps on several ranks. It must outlive the back end.
  int gpu = 0;                         // Among the visible ones.
  CudaSwitches cuda;
  Tuning tuning;
  // In bfloat16 a CPU may round the factors of its products to that type too, where that is faster.
  bool may_narrow_inputs = true;
  bool quantize_activations = false;
  std::vector<int> offloaded_layers;  // Those whose matrices a GPU keeps in host memory.

  DType weight_dtype() const { return model::weight_dtype(spec, pages.dtype); }
  // The columns of the logits.
  int max_vocab() const { return spec.vocab + max_extra_vocab; }
  // The most of them that any one rank computes.
  int max_rank_vocab() const { return (spec.vocab + tp_rank.count - 1) / tp_rank.count + max_extra_vocab; }
  // The tokens of the base's vocabulary that this rank holds.
  int rank_vocab() const { return static_cast<int>(vocab_slice(spec.vocab, spec.vocab, tp_rank).size); }
  // The length of a slot's page table in one cache group.
  int table_pages() const {
    return std::max(pages.state_pages, (limits.max_model_len + pages.page_tokens - 1) / pages.page_tokens);
  }
  bool parallel() const { return tp_rank.count > 1; }
};

struct DeviceMemory {
  uint64_t total_bytes = 0;
  uint64_t free_bytes = 0;
  uint64_t own_bytes = 0;  // What this worker uses of a GPU, which others may share.
};

class Training;

class PendingStep {
 public:
  virtual ~PendingStep() = default;
  // Blocks until the step has ended, and returns one token a logit row. Call it once, from any thread.
  virtual std::vector<model::ScoredToken> wait() = 0;
};

// One thread calls everything, in stream order, except where a comment says otherwise. A device that fails
// throws std::runtime_error; running out of its memory is an InputError.
//
// On several ranks, all run the same batches and operations, each with its slices of the weights. Only rank 0
// gets the logits and reports tokens; it gives those that it draws to the others.
class Backend : public Operations {
 public:
  virtual std::string device_name() const = 0;
  // With the back end's scratch space already taken, or counted as taken.
  virtual DeviceMemory memory() const = 0;
  virtual int max_vocab() const = 0;  // The setup's.

  // ---- Loading. `parts` are as model::rank_parts_of lists them, each [out, in]. Quantized ones stay packed,
  // and each part may have a format and an act-order of its own.
  virtual std::unique_ptr<Matrix> make_matrix(model::Linear linear, std::span<const TensorView> parts) = 0;
  // Uniform in ±amplitude, in the shape that the spec gives `linear`.
  virtual std::unique_ptr<Matrix> make_random_matrix(model::Linear linear, float amplitude,
                                                     uint64_t seed) = 0;
  // Moves the matrices of offloaded_layers[place] to host memory. They work as before.
  virtual void offload(int /*place*/, std::span<Matrix* const> /*matrices*/) {}
  virtual std::unique_ptr<Vector> make_vector(std::span<const float> values) = 0;
  virtual std::unique_ptr<Rows> make_rows(RowsKind kind, int cols) = 0;
  // Before any step. It replaces an earlier pool, in which no adapter may lie and no step may run. Pages may
  // hold anything, NaN too, until written.
  virtual void make_pool(int pages) = 0;
  // Drops the recordings of run_layers, which name the weights. No step may be in flight.
  virtual void forget_recordings() = 0;
  // Steps run in `steps` only load and record what later ones will need, and their results mean nothing.
  virtual void warm_up(const std::function<void()>& steps) { steps(); }

  // ---- Adapters. Any thread may call these two, and destroy their handles, while steps run.
  // Throws InputError if a weight overflows the model's type.
  virtual std::unique_ptr<PackedAdapter> pack_adapter(const model::AdapterLayout& layout,
                                                      std::span<const model::LoraMatrices> matrices,
                                                      const model::AdapterExtras& extras) = 0;
  // Returns once the tiles lie in `pages`, which no step in flight reads. Holds no reference to `packed`.
  virtual std::unique_ptr<ResidentAdapter> place_adapter(const PackedAdapter& packed,
                                                         std::span<const int> pages) = 0;

  // ---- A step: begin_step, operations, end_step. One earlier step may still be running on the device.
  // `batch` lives until end_step returns, and its adapters until the step has ended.
  virtual void begin_step(const Batch& batch) = 0;
  // Calls `layers`, or replays a recording of it: it must issue the same operations in every step.
  virtual void run_layers(const std::function<void()>& layers) = 0;
  // Copies the logit rows of `in` to `out`. This, the head and `sample` run outside run_layers, if there are
  // any.
  virtual void select_rows(const Rows& in, Rows& out) = 0;
  // May overwrite `logits`. A row with a logit that is not finite reports kNoToken; if sampled, it stores
  // token 0. Tokens that equal the last one kept by top_k are kept too.
  virtual void sample(Rows& logits) = 0;
  virtual std::unique_ptr<PendingStep> end_step() = 0;

  virtual Training& training() = 0;

  // ---- These wait for the device. Values are row-major.
  virtual void write_rows(Rows& rows, std::span<const float> values) = 0;
  virtual std::vector<float> read_rows(const Rows& rows, Range range) = 0;
  std::vector<float> read_rows(const Rows& rows, int count) { return read_rows(rows, {0, count}); }
  // For tests. Fills the pool and all scratch space with NaN.
  virtual void poison() = 0;
};

// Both throw InputError for a type or a shape that the device cannot compute.
std::unique_ptr<Backend> make_cpu_backend(const BackendSetup& setup);
std::unique_ptr<Backend> make_cuda_backend(const BackendSetup& setup);

// 0 without a GPU, a driver or the CUDA back end. Throws InputError if there is a driver that does not work.
int cuda_device_count();
// The memory of the smallest among the first `gpus`, or 0 if there is none.
uint64_t smallest_gpu_bytes(int gpus);

}  // namespace lorafleet::kernels
