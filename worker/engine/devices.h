// This node's part of the replica: for each of its ranks a back end, with that rank's slice of the model.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "config/settings.h"
#include "worker/engine/warm_up.h"
#include "worker/images/tower.h"
#include "worker/model/decoder.h"
#include "worker/shutdown.h"

namespace lorafleet::worker {

struct Shard {
  kernels::BackendSetup setup;
  std::unique_ptr<kernels::Backend> backend;
  std::optional<Decoder> decoder;  // It has weights from `load` on.
};

class RankDevices {
 public:
  // Connects the ranks, and opens their devices. Throws InputError if the model would not fit.
  RankDevices(model::ModelSpec spec, const config::RoleSettings& role, const config::WorkerSettings& settings,
              kernels::GroupSetup group, Shutdown& shutdown);

  // Loads the weights, or makes random ones if `checkpoint` is null. Then makes the pools and warms GPUs
  // up. Returns the pools' pages, which are as many on every rank of every node.
  int load(const model::Checkpoint* checkpoint);

  // Calls `work` for all shards at once, waits for them, and throws what the first threw.
  void for_each(const std::function<void(int index, Shard& shard)>& work);

  const model::ModelSpec& spec() const { return spec_; }  // The whole model's.
  model::Split split() const { return split_of(first().setup.tp_rank); }
  int count() const { return static_cast<int>(shards_.size()); }
  Shard& operator[](int index) { return shards_[index]; }
  const Shard& first() const { return shards_.front(); }
  // Each node has the whole tower, on its first rank's device. If it is null, the second says why.
  Tower* tower() const { return tower_.get(); }
  const std::string& why_no_tower() const { return why_no_tower_; }

 private:
  void load_tower(const model::Checkpoint* checkpoint);
  // Returns the pools' pages.
  int make_pools(uint64_t replaced_bytes);
  void warm_up(int pages, WarmUp::Steps steps);

  model::ModelSpec spec_;
  config::WorkerSettings settings_;
  config::Device device_;
  Shutdown& shutdown_;
  kernels::GroupSetup group_;
  std::vector<std::unique_ptr<kernels::Collectives>> collectives_;  // Empty with one rank.
  std::vector<Shard> shards_;
  std::unique_ptr<Tower> tower_;
  std::string why_no_tower_ = "the worker's copy of the model takes text alone";
  Shutdown::Callback abort_;
};

}  // namespace lorafleet::worker
