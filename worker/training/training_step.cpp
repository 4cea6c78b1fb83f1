// The sampler scores the targets, so a trainer's log-probabilities are a sampler's. It reads them from a slot
// that holds the step's targets one after another.
#include "worker/training/training_step.h"

#include <cmath>
#include <ranges>

#include "kernels/rotation.h"

namespace lorafleet::worker {
namespace {

using PieceKind = messages::TrainingPiece::Pass;

bool needs_long_rope(const model::ModelSpec& spec, int length) {
  return spec.rope.long_above > 0 && length > spec.rope.long_above;
}

struct Issuer {
  kernels::Backend& backend;

  void operator()(const kernels::EmbedArgs& args) const { backend.embed(args); }
  void operator()(const kernels::LinearArgs& args) const { backend.linear(args); }
  void operator()(const kernels::AttentionArgs& args) const { backend.attention(args); }
  void operator()(const kernels::DeltaNetArgs& args) const { backend.delta_net(args); }
  void operator()(const kernels::CombineArgs& args) const { backend.combine(args); }
  void operator()(const kernels::ExpertsArgs& args) const { backend.experts(args); }
};

}  // namespace

TrainingStep::TrainingStep(Shard& shard, Workspace& space, int step_rows)
    : shard_(shard),
      step_rows_(step_rows),
      first_slot_(shard.setup.limits.max_slots - model::kTrainingSlots),
      next_page_(space.first_sequence_page),
      pass_{shard.backend->training(), shard.setup, space},
      target_slot_{
          .slot = first_slot_ + model::kMaxTrainedSequences, .tokens = {0}, .sampling = {.top_logprobs = 0}} {
}

void TrainingStep::add(TrainedRun& run, const messages::RunWork& work, std::vector<float>& logprobs) {
  const int first_row = batch_.rows;
  const auto first_logit = static_cast<int>(batch_.logit_rows.size());
  const bool learns = work.pieces.front().pass == PieceKind::kLearn;
  for (const messages::TrainingPiece& piece : work.pieces) {
    const int slot = first_slot_ + static_cast<int>(batch_.runs.size());
    const auto length = static_cast<int>(piece.sequence.tokens.size());
    batch_.openings.push_back(
        {slot, piece.sequence.tokens, length, needs_long_rope(shard_.setup.spec, length)});
    const int start_state_page = place_sequence(slot, piece);
    if (learns)
      pass_.pieces.push_back({&run, slot, batch_.rows, piece.rows, piece.position, length, start_state_page});
    if (piece.pass != PieceKind::kFill) add_targets(batch_.rows, piece, work.loss, logprobs);
    batch_.runs.push_back({slot, piece.position, piece.rows});
    batch_.rows += piece.rows;
  }
  const int logit_rows = static_cast<int>(batch_.logit_rows.size()) - first_logit;
  batch_.segments.push_back({first_row, batch_.rows - first_row, {{run.adapter()}}});
  if (logit_rows > 0) batch_.logit_segments.push_back({first_logit, logit_rows, {{run.adapter()}}});
  if (!learns) return;
  pass_.runs.push_back({&run, first_row, batch_.rows - first_row});
  if (logit_rows > 0) pass_.logit_runs.push_back({&run, first_logit, logit_rows});
  pass_.rows = batch_.rows;
  pass_.logit_rows = first_logit + logit_rows;
}

// A long sequence is alone in its steps, so it gets the same pages in each.
int TrainingStep::place_sequence(int slot, const messages::TrainingPiece& piece) {
  const model::PageLayout& layout = shard_.setup.pages;
  const auto length = static_cast<int>(piece.sequence.tokens.size());
  for (int group = 0; group < layout.kv_groups(); ++group) {
    for (int index = 0; index * layout.page_tokens < length; ++index)
      batch_.page_changes.push_back({slot, index, next_page_++, group});
  }
  const int state = next_page_;
  const int copy = state + piece.position / step_rows_ * layout.state_pages;
  const bool comes_again = piece.pass == PieceKind::kLearn && piece.position + piece.rows < length;
  for (int index = 0; index < layout.state_pages; ++index) {
    batch_.page_changes.push_back({slot, index, next_page_++, layout.kv_groups()});
    if (piece.position > 0)
      batch_.page_copies.push_back(comes_again ? kernels::PageCopy{copy + index, state + index}
                                               : kernels::PageCopy{state + index, copy + index});
  }
  return copy;
}

void TrainingStep::add_targets(int first_row, const messages::TrainingPiece& piece, const model::Loss& loss,
                               std::vector<float>& logprobs) {
  const messages::TrainingSequence& sequence = piece.sequence;
  const int vocab = shard_.setup.spec.vocab;
  const auto first_token = static_cast<int>(vocab_slice(vocab, vocab, shard_.setup.tp_rank).begin);
  for (int row = 0; row < piece.rows; ++row) {
    const int position = piece.position + row;
    logprobs.push_back(0);
    if (sequence.targets[position] == model::kNoTarget) continue;
    batch_.logit_rows.push_back(
        {first_row + row, target_slot_.slot, static_cast<int>(targets_.size()), kernels::LogitUse::kScore});
    target_slot_.tokens.push_back(sequence.targets[position]);
    targets_.push_back({sequence.targets[position] - first_token, sequence.weights[position],
                        sequence.sampled.empty() ? 0 : sequence.sampled[position], loss});
    scored_.push_back({&logprobs, logprobs.size() - 1});
  }
}

void TrainingStep::run(std::atomic<uint64_t>& progress, const std::function<void()>& pause) {
  if (batch_.rows == 0) return;
  kernels::Backend& backend = *shard_.backend;
  const Activations& rows = shard_.decoder->activations();
  std::vector<Taped>& tape = pass_.space.tape;
  target_slot_.prompt_length = static_cast<int>(target_slot_.tokens.size());
  batch_.openings.push_back(target_slot_);
  backend.begin_step(batch_);
  for (Taped& taped : std::span(tape).first(tape.size() - 1)) {
    run_forward(taped);
    ++progress;
  }
  if (!targets_.empty()) {
    backend.select_rows(*rows.normed, *rows.selected);
    run_forward(tape.back());
    backend.sample(*rows.logits);
  }
  const std::vector<model::ScoredToken> tokens = backend.end_step()->wait();
  for (size_t i = 0; i < tokens.size(); ++i)
    (*scored_[i].logprobs)[scored_[i].index] = tokens[i].token == model::kNoToken ? NAN : tokens[i].logprob;
  if (pass_.rows > 0) run_backward(progress, pause);
}

void TrainingStep::run_forward(Taped& taped) {
  int rows = pass_.rows;
  if (auto* linear = std::get_if<kernels::LinearArgs>(&taped.operation)) {
    const bool is_head = traits_of(linear->linear).on_logit_rows;
    if (is_head) rows = pass_.logit_rows;
    linear->kept = linear->kept.top(is_head ? static_cast<int>(targets_.size()) : batch_.rows);
  } else if (auto* experts = std::get_if<kernels::ExpertsArgs>(&taped.operation)) {
    for (kernels::Table* kept : {&experts->gate_up.kept, &experts->down.kept})
      *kept = kept->top(batch_.rows * shard_.setup.spec.experts.active);
    if (rows > 0) taped.routes = pass_.device.routes(rows);
  }
  const auto keep = [&](const std::map<const kernels::Rows*, kernels::Table>& copies) {
    for (const auto& [from, to] : copies) {
      if (rows > 0) pass_.device.keep_rows(*from, to.top(rows));
    }
  };
  keep(taped.before);
  std::visit(Issuer{*shard_.backend}, taped.operation);
  keep(taped.after);
}

void TrainingStep::upload_turns() {
  const model::ModelSpec& spec = shard_.setup.spec;
  for (const auto& [rotation, table] : pass_.space.turns) {
    const model::Rope& rope = spec.rope_of(rotation);
    std::vector<float> values(pass_.rows * table.stride);
    for (const PlacedPiece& piece : pass_.pieces) {
      for (int row = 0; row < piece.rows; ++row) {
        float* own = &values[(piece.first_row + row) * table.stride];
        kernels::write_rotation(rope, needs_long_rope(spec, piece.length), piece.position + row, own);
        own[rope.rotary_dim] = kernels::query_factor(rope, piece.position + row);
      }
    }
    pass_.device.upload(table.data, values.data(), values.size() * sizeof(float));
  }
}

void TrainingStep::run_backward(std::atomic<uint64_t>& progress, const std::function<void()>& pause) {
  kernels::Training& device = pass_.device;
  const Workspace& space = pass_.space;
  const auto undo_one = [&](const Taped& taped) {
    std::visit([&](const auto& args) { undo(pass_, taped, args); }, taped.operation);
    ++progress;
    pause();
  };
  upload_turns();
  for (const auto& [rows, gradient] : space.gradients)
    device.run(kernels::ClearRows{gradient.top(pass_.rows)});
  if (pass_.logit_rows > 0) {
    std::vector<int> places;
    places.reserve(batch_.logit_rows.size());
    for (const kernels::LogitRow& row : batch_.logit_rows) places.push_back(row.row);
    device.upload(space.logit_rows, places.data(), places.size() * sizeof(int));
    device.upload(space.targets, targets_.data(), targets_.size() * sizeof(kernels::TargetRow));
    undo_one(space.tape.back());
    const Activations& rows = shard_.decoder->activations();
    device.run(kernels::CopyRows{.from = pass_.gradient(rows.selected.get()).top(pass_.logit_rows),
                                 .to = pass_.gradient(rows.normed.get()),
                                 .to_rows = space.logit_rows});
  }
  for (const Taped& taped : space.tape | std::views::reverse | std::views::drop(1)) undo_one(taped);
}

}  // namespace lorafleet::worker
