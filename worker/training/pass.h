// One training step as its backward pass sees it, and that pass for each kind of operation.
//
// Each of the decoder's Rows has a gradient. An operation takes the gradients of what it wrote, leaves zeros
// there, and adds to those of what it read. On several ranks, the gradient of rows that all ranks hold is the
// sum of the ranks' tables. So the ranks add theirs up only where the forward pass added up its results.
#pragma once

#include <span>

#include "worker/training/trained_run.h"
#include "worker/training/workspace.h"

namespace lorafleet::worker {

struct PlacedPiece {
  const TrainedRun* run = nullptr;
  int slot = 0;
  int first_row = 0;
  int rows = 0;
  int position = 0;
  int length = 0;            // Of its sequence.
  int start_state_page = 0;  // With a position above 0.

  bool is_whole() const { return rows == length; }
  bool is_last() const { return position + rows == length; }
};

// Neighbouring rows of one run, and of one expert.
struct RunRows {
  const TrainedRun* run = nullptr;
  int first = 0;
  int count = 0;
  int expert = 0;
};

// Rows that do not learn lie behind those that do, and have no part in it.
struct Pass {
  kernels::Training& device;
  const kernels::BackendSetup& setup;
  Workspace& space;
  std::vector<PlacedPiece> pieces;
  std::vector<RunRows> runs;
  std::vector<RunRows> logit_runs;
  int rows = 0;
  int logit_rows = 0;
  kernels::Table kv_gradient;  // Of the rows, as the attention just undone left it.

  kernels::Table gradient(const kernels::Rows* of) const {
    return of != nullptr ? space.gradients.at(of).top(rows) : kernels::Table{};
  }
  // Empty if there is none.
  kernels::Table copy_in(const std::map<const kernels::Rows*, kernels::Table>& copies,
                         const kernels::Rows* of) const {
    return copies.contains(of) ? copies.at(of).top(rows) : kernels::Table{};
  }
  kernels::NormValues values_of(const kernels::Norm& norm) const {
    return {device.floats_of(norm.weight), norm.epsilon, norm.kind == model::NormKind::kLayer};
  }
};

// The operands of one linear layer's backward pass.
struct LinearBack {
  int layer = 0;
  model::Linear linear = {};
  kernels::Table in;
  kernels::Table y_gradient;
  kernels::Table in_gradient;
};

// Adds to the runs' gradients, and their LoRAs' share to the input's.
void undo_loras(const Pass& pass, const LinearBack& layer, std::span<const RunRows> runs);
// Returns the gradient of what the operation added to the residual, summed over the ranks.
kernels::Table undo_add_and_norm(const Pass& pass, const Taped& taped, const kernels::AddAndNorm& add,
                                 const kernels::Rows* out);

void undo(Pass& pass, const Taped& taped, const kernels::LinearArgs& args);
void undo(Pass& pass, const Taped& taped, const kernels::CombineArgs& args);
void undo(Pass& pass, const Taped& taped, const kernels::AttentionArgs& args);
void undo(Pass& pass, const Taped& taped, const kernels::DeltaNetArgs& args);
void undo(Pass& pass, const Taped& taped, const kernels::ExpertsArgs& args);
inline void undo(Pass& /*pass*/, const Taped& /*taped*/, const kernels::EmbedArgs& /*args*/) {}

}  // namespace lorafleet::worker
