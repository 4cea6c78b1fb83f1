// Lays out what a training step needs beside the runs: what it keeps of the forward pass, gradients, scratch
// space, and the sequences' KV and states.
#pragma once

#include <map>
#include <variant>
#include <vector>

#include "kernels/training/training.h"
#include "worker/engine/devices.h"

namespace lorafleet::worker {

inline constexpr int kAttentionBackRows = 64;  // So many rows of scores are held at a time.

using Operation = std::variant<kernels::EmbedArgs, kernels::LinearArgs, kernels::AttentionArgs,
                               kernels::DeltaNetArgs, kernels::CombineArgs, kernels::ExpertsArgs>;

// One operation of the serving decoder, with what its backward pass needs.
struct Taped {
  Operation operation;
  std::map<const kernels::Rows*, kernels::Table> before;  // Copies, made before it runs.
  std::map<const kernels::Rows*, kernels::Table> after;
  // What a long sequence's later pieces hand to the earlier ones: the gradients of attention's keys and
  // values, or of a delta net's state and then of its convolution.
  kernels::Table carried;
  kernels::Table carried_sums;
  std::vector<kernels::RoutedPair> routes;
};

struct Workspace {
  // For steps of `step_rows` and sequences of up to `longest` positions. With no `first_page` it only counts
  // pages.
  Workspace(Shard& shard, int step_rows, int longest, std::optional<int> first_page);

  int pages = 0;
  int first_sequence_page = 0;  // The rest are for KV and states.

  std::vector<Taped> tape;  // The head is last.
  std::map<const kernels::Rows*, kernels::Table> gradients;

  kernels::Table y_gradient;  // As wide as any.
  kernels::Table shrunk, shrunk_gradient;
  float* back_scratch = nullptr;

  kernels::TargetRow* targets = nullptr;
  int* logit_rows = nullptr;
  kernels::Table logit_sums, logit_slopes;

  std::map<model::Rotation, kernels::Table> turns;
  kernels::Table kv, kv_gradient, scores, score_gradients;

  kernels::RoutedPair* routes = nullptr;
  int* pair_lists = nullptr;  // Three of them.
  float* weight_gradients = nullptr;
  kernels::Table outer, outer_gradient, gate_up, inner, inner_gradient;  // By pair, sorted by expert.

  kernels::DeltaTables delta;  // Only its scratch tables are set.
};

}  // namespace lorafleet::worker
