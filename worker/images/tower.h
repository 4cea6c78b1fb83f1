// Turns views of images into the features of their tokens, on a back end of its own. A pass takes several
// views with different adapters, and runs in short slices so that the decoder's steps can come between.
#pragma once

#include <deque>

#include "worker/adapters/host_parts.h"
#include "worker/images/tower_weights.h"

namespace lorafleet::worker {

struct WeightedLoras {
  std::shared_ptr<const TowerLoras> loras;
  float strength = 1;
};

struct TowerInput {
  View view;
  std::vector<WeightedLoras> adapters;
  float* features = nullptr;  // It gets [tokens, levels, the decoder's hidden size].
};

class Tower {
 public:
  // For the tower of that decoder, on the same device.
  static kernels::BackendSetup setup_beside(const kernels::BackendSetup& decoder);

  Tower(std::shared_ptr<const model::VisionSpec> vision, const model::Checkpoint& checkpoint,
        kernels::BackendSetup setup, std::unique_ptr<kernels::Backend> backend);

  // These three are for any thread, and the rest for one.
  const model::VisionSpec& vision() const { return *vision_; }
  size_t page_bytes() const { return setup_.pages.page_bytes(); }
  std::shared_ptr<const TowerLoras> pack(const model::Adapter& adapter) const;

  // Whether one pass can take them all. It is false for one alone only if that can never run.
  bool fits(std::span<const TowerInput> inputs) const;
  void begin(std::vector<TowerInput> inputs);
  bool is_busy() const { return !slices_.empty(); }
  void run_slice();

 private:
  using Rows = std::unique_ptr<kernels::Rows>;

  // What so many patches keep from layer to layer.
  struct Chunk {
    Rows residual;
    Rows normed;
    Rows queries;
  };

  int chunk_rows() const { return setup_.limits.max_rows; }
  void place_adapters();
  // For the pass's rows from `first` on, as many as a step takes. A row stands for `patches_per_row`.
  kernels::Batch batch_from(int first, int patches_per_row = 1) const;
  void add_slice(int first, int patches_per_row, std::function<void(const kernels::Batch&)> work);
  void embed(const kernels::Batch& batch, const Chunk& chunk);
  void attend_and_feed(int layer, const Chunk& chunk);
  void connect(int layer, int level, int first_token, const kernels::Batch& batch);
  void linear(int layer, model::Linear linear, const Rows& in, const kernels::Epilogue& epilogue,
              const Rows& out);
  kernels::AddAndNorm add_then(const Chunk& chunk, int layer, model::NormSite site) const;

  std::shared_ptr<const model::VisionSpec> vision_;
  kernels::BackendSetup setup_;
  std::unique_ptr<kernels::Backend> backend_;
  TowerWeights weights_;
  int kv_pages_;
  int adapter_pages_;
  model::CachePlace cache_;
  std::vector<Chunk> chunks_;
  Rows pixels_;
  Rows attended_;
  Rows inner_;
  Rows merged_;
  Rows merged_inner_;
  Rows features_;

  std::vector<TowerInput> inputs_;  // Input i has slot i.
  std::map<std::shared_ptr<const TowerLoras>, std::unique_ptr<kernels::ResidentAdapter>> residents_;
  std::vector<kernels::PageChange> page_changes_;
  std::deque<std::function<void()>> slices_;
};

}  // namespace lorafleet::worker
