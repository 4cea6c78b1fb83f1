// One training run on one rank: its state and gradient in the pool, and the tiles that steps read.
#pragma once

#include <memory>

#include "adapter/training/plan.h"
#include "kernels/training/training.h"
#include "messages/frame.h"
#include "worker/engine/devices.h"

namespace lorafleet::worker {

// Each rank has the whole state, and adds to its own slices of the gradient. An update sums those over the
// ranks.
class TrainedRun {
 public:
  // This rank's slices of one module's LoRA. B is transposed.
  struct Slices {
    kernels::Table a, b, a_gradient, b_gradient;
    bool is_first = false;  // Among the modules that share this A.
    bool is_last = false;
  };

  // `spec` is the whole model's.
  TrainedRun(const model::ModelSpec& spec, Shard& shard, const messages::RunStart& start, int first_page);

  void write(uint64_t offset, std::string_view bytes);
  std::string read(uint64_t offset, uint64_t count) const;
  // Returns the gradient's norm before clipping. If that is not finite, nothing changes.
  double update(const messages::RunUpdate& update);
  // Of the present weights. Null, on every rank alike, if they do not fit the model's type.
  const kernels::ResidentAdapter* adapter();

  float scale() const { return plan_.scale(); }
  std::optional<Slices> find(int layer, model::Module module, int expert) const;

 private:
  enum Part { kWeights, kMeans, kSquares, kGradients, kSums };

  kernels::Table table(Part part) const;

  const model::ModelSpec& spec_;
  Shard& shard_;
  kernels::Training& device_;
  model::TrainingPlan plan_;
  std::vector<int> tile_pages_;
  std::byte* state_;
  std::vector<const model::TrainedLora*> loras_;  // By model::table_entry; null for a module without one.
  std::unique_ptr<kernels::ResidentAdapter> adapter_;  // Null once the weights have changed.
};

}  // namespace lorafleet::worker
