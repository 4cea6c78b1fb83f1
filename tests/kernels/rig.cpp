// Builds the rig's batches, and runs its steps.
#include "tests/kernels/rig.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "kernels/random.h"

namespace lorafleet::kernels {
namespace {

using model::Linear;

// The server's switches, so that one setting narrows a fault down in both.
bool is_on(const char* variable) {
  const char* value = std::getenv(variable);
  return value == nullptr || std::string_view(value) != "off";
}

void add_rows(std::vector<Segment>& segments, int rows, const std::vector<WeightedAdapter>& adapters) {
  const auto same = [](const WeightedAdapter& a, const WeightedAdapter& b) {
    return a.adapter == b.adapter && a.strength == b.strength;
  };
  if (segments.empty() || !std::ranges::equal(segments.back().adapters, adapters, same)) {
    segments.push_back(
        {segments.empty() ? 0 : segments.back().first_row + segments.back().rows, 0, adapters});
  }
  segments.back().rows += rows;
}

}  // namespace

model::ModelSpec spec_of(const Shape& shape) {
  model::ModelSpec spec{.family = "llama",
                        .layers = std::vector<model::LayerSpec>(2),
                        .hidden = shape.hidden,
                        .intermediate = shape.intermediate,
                        .heads = shape.heads,
                        .kv_heads = shape.kv_heads,
                        .head_dim = shape.head_dim,
                        .vocab = shape.vocab,
                        .max_positions = 8192,
                        .norm_epsilon = 1e-5F};
  spec.rope.rotary_dim = shape.head_dim;
  for (int i = 0; i < shape.head_dim; i += 2)
    spec.rope.frequencies.push_back(std::pow(1e4, -1.0 * i / shape.head_dim));
  const float scale = 1 / std::sqrt(static_cast<float>(shape.head_dim));
  spec.layers[0].attention_scale = scale;
  spec.layers[1].attention_scale = 1.5F * scale;
  return spec;
}

void set_windows(model::ModelSpec& spec, const std::vector<int>& windows) {
  for (size_t layer = 0; layer < windows.size(); ++layer) spec.layers.at(layer).window = windows[layer];
}

void set_latent(model::ModelSpec& spec, const model::LatentAttention& latent) {
  spec.latent = latent;
  for (model::LayerSpec& layer : spec.layers) layer.mixer = model::Mixer::kLatentAttention;
}

void set_experts(model::ModelSpec& spec, const model::Experts& experts, const std::vector<bool>& in_layer) {
  spec.experts = experts;
  for (size_t layer = 0; layer < in_layer.size(); ++layer)
    spec.layers.at(layer).feed_forward =
        in_layer[layer] ? model::FeedForward::kExperts : model::FeedForward::kMlp;
}

Rig::Rig(const Device& device, model::ModelSpec spec, const RigOptions& options)
    : spec_(std::move(spec)),
      options_(options),
      limits_(options.limits),
      pages_(
          model::page_layout(spec_, device.dtype, options.tp_rank.count, options.page_tokens.value_or(16))),
      reference_(spec_, device.dtype, options.max_extra_vocab) {
  const model::ModelSpec own = rank_spec(spec_, options.tp_rank);
  const BackendSetup setup{own,
                           pages_,
                           limits_,
                           options.threads,
                           options.max_extra_vocab,
                           options.tp_rank,
                           options.collectives,
                           options.tp_rank.index,
                           {is_on("LORAFLEET_CUDA_GRAPHS"), is_on("LORAFLEET_CUDA_EARLY_STARTS"),
                            is_on("LORAFLEET_CUDA_SIDE_STREAM")},
                           options.tuning,
                           device.rounds_factors()};
  backend_ = device.processor == Processor::kCuda ? make_cuda_backend(setup) : make_cpu_backend(setup);
  const auto add_buffer = [&](Buffer buffer, RowsKind kind, int cols) {
    rows_[buffer] = cols > 0 ? backend_->make_rows(kind, cols) : nullptr;
    widths_[buffer] = cols;
  };
  add_buffer(Buffer::kResidual, RowsKind::kResidual, own.hidden);
  add_buffer(Buffer::kHidden, RowsKind::kHidden, own.hidden);
  add_buffer(Buffer::kQueries, RowsKind::kHidden, own.heads * own.head_dim);
  add_buffer(Buffer::kAttended, RowsKind::kHidden, own.heads * own.value_dim());
  add_buffer(Buffer::kActivated, RowsKind::kHidden, own.intermediate);
  add_buffer(Buffer::kSelected, RowsKind::kSelected, own.hidden);
  add_buffer(Buffer::kLogits, RowsKind::kLogits, setup.max_vocab());
  add_buffer(Buffer::kQueryLatent, RowsKind::kHidden, own.latent.query_rank);
  add_buffer(Buffer::kSharedActivated, RowsKind::kHidden, own.experts.shared_intermediate);
  add_buffer(Buffer::kShared, RowsKind::kHidden, own.experts.shared_intermediate > 0 ? own.hidden : 0);
  add_buffer(Buffer::kNone, RowsKind::kHidden, 0);

  free_pages_.resize((static_cast<size_t>(options.pool_mib) << 20) / pages_.page_bytes());
  const auto unused_pages =
      static_cast<int>((static_cast<size_t>(options.unused_mib) << 20) / pages_.page_bytes());
  std::iota(free_pages_.begin(), free_pages_.end(), unused_pages);
  std::ranges::sort(free_pages_, {}, [](int page) { return scramble(page); });
  backend_->make_pool(unused_pages + static_cast<int>(free_pages_.size()));
  backend_->poison();
}

// ---- Batches

int Rig::take_page() {
  invariant(!free_pages_.empty(), "the test's pool is large enough");
  const int page = free_pages_.back();
  free_pages_.pop_back();
  return page;
}

Batch Rig::batch(const std::vector<Sequence>& sequences) {
  Batch batch;
  for (const auto& [slot, position, count, adapters, logit_rows] : sequences) {
    if (position == 0) {
      const int vocab = vocab_of(adapters);
      std::vector<model::Token> tokens(limits_.max_model_len - 1);
      for (model::Token& token : tokens) token = static_cast<model::Token>(scramble(next_seed_++) % vocab);
      batch.openings.push_back({slot, tokens, static_cast<int>(tokens.size()), false, {.top_logprobs = 5}});
      slot_pages_[slot] = 0;
    }
    for (int& held = slot_pages_.at(slot); held * pages_.page_tokens < position + count; ++held) {
      for (int group = 0; group < pages_.cache_groups; ++group)
        batch.page_changes.push_back({slot, held, take_page(), group});
    }
    batch.runs.push_back({slot, position, count});
    add_rows(batch.segments, count, adapters);
    for (int i = count - logit_rows; i < count; ++i) {
      batch.logit_rows.push_back({batch.rows + i, slot, position + i, LogitUse::kScore});
      add_rows(batch.logit_segments, 1, adapters);
    }
    batch.rows += count;
  }
  return batch;
}

Batch batch_of(Rig& rig, Linear linear, const Mix& mix) {
  std::vector<Sequence> sequences;
  for (const auto& [rows, adapters] : mix) {
    sequences.push_back(
        {static_cast<int>(sequences.size()), 0, rows, adapters, linear == Linear::kHead ? rows : 0});
  }
  Batch batch = rig.batch(sequences);
  for (SlotOpening& opening : batch.openings) opening.sampling = {};
  return batch;
}

// ---- Buffers

void Rig::write(Buffer buffer, const Grid& values) {
  backend_->write_rows(rows(buffer), values.floats());
  reference_[buffer] = values;
}

Grid Rig::random(Buffer buffer, int row_count) { return draw(row_count, widths_.at(buffer), 0.25, 1); }

Grid Rig::read(Buffer buffer, int row_count) {
  return {backend_->read_rows(rows(buffer), row_count), widths_.at(buffer)};
}

testing::AssertionResult Rig::matches(Buffer buffer, double tolerance) {
  const std::string found = difference(read(buffer, expected(buffer).rows), expected(buffer), tolerance);
  return found.empty() ? testing::AssertionSuccess() : testing::AssertionFailure() << found;
}

void Rig::spoil(Buffer buffer, int row_count) {
  if (widths_.at(buffer) == 0) return;
  backend_->write_rows(rows(buffer),
                       std::vector(static_cast<size_t>(row_count) * widths_.at(buffer), std::nanf("")));
}

// ---- Steps

void Rig::begin_step(const Batch& batch) {
  backend_->begin_step(batch);
  reference_.begin_step(batch);
}

void Rig::embed(const Batch& batch) {
  make_embedding();
  spoil(Buffer::kResidual, batch.rows);
  spoil(Buffer::kHidden, batch.rows);
  begin_step(batch);
  backend_->embed(embedding_);
  backend_->end_step()->wait();
  reference_.embed(layer_at(0, Linear::kHead).weights.parts[0], position_table_, embedding_norm_);
}

void Rig::linear(const Batch& batch, int layer, Linear linear) {
  const auto& [weights, args] = layer_at(layer, linear);
  const bool is_head = linear == Linear::kHead;
  const int row_count = is_head ? static_cast<int>(batch.logit_rows.size()) : batch.rows;
  spoil(output_of(linear), row_count);
  begin_step(batch);
  backend_->linear(args);
  if (is_head) {
    const Grid logits = read(Buffer::kLogits, row_count);
    backend_->sample(rows(Buffer::kLogits));
    backend_->end_step()->wait();
    backend_->write_rows(rows(Buffer::kLogits), logits.floats());
  } else {
    backend_->end_step()->wait();
  }
  reference_.linear(layer, linear, weights);
}

AttentionArgs Rig::attention_of(int layer, const Rows* queries, Rows* out) const {
  const model::LayerSpec& own = spec_.layers[layer];
  return {cache_layout(rank_spec(spec_, options_.tp_rank)).places[layer], own.window, own.attention_scale,
          queries, out};
}

// Attention follows its linear layers, and the experts run as their last.
void Rig::issue(int layer, Linear linear) {
  const LinearArgs& args = layer_at(layer, linear).args;
  if (linear == Linear::kKvUp) {
    backend_->latent_attention({layer, linear, args.weight, attention_of(layer, args.in, args.out)});
  } else if (linear == Linear::kExpertDown) {
    backend_->experts({layer,
                       args.in,
                       {Linear::kExpertGateUp, layer_at(layer, Linear::kExpertGateUp).args.weight},
                       {linear, args.weight},
                       spec_.activation,
                       rows_.at(Buffer::kShared).get(),
                       std::get<AddAndNorm>(args.epilogue),
                       args.out});
  } else if (linear != Linear::kExpertGateUp) {
    backend_->linear(args);
  }
  if (linear == Linear::kQkv) backend_->attention(attention_of(layer, args.out, &rows(Buffer::kAttended)));
}

// The same on the reference, but for ordinary attention.
void Rig::expect(int layer, Linear linear) {
  const LinearWeights& weights = layer_at(layer, linear).weights;
  if (linear == Linear::kKvUp) {
    reference_.latent_attention(layer, weights);
  } else if (linear == Linear::kExpertDown) {
    reference_.experts(layer, layer_at(layer, Linear::kExpertGateUp).weights, weights);
  } else if (linear != Linear::kExpertGateUp) {
    reference_.linear(layer, linear, weights);
  }
}

void Rig::attend(const Batch& batch, int layer) {
  std::vector<Linear> linears = linears_of(spec_, layer);
  linears.erase(std::ranges::find(linears, Linear::kOutput), linears.end());
  for (const Linear linear : linears) layer_at(layer, linear);
  for (const Buffer buffer : {Buffer::kQueryLatent, Buffer::kQueries, Buffer::kAttended})
    spoil(buffer, batch.rows);
  begin_step(batch);
  for (const Linear linear : linears) issue(layer, linear);
  backend_->end_step()->wait();
  for (const Linear linear : linears) {
    if (linear != Linear::kKvUp) expect(layer, linear);
  }
  // The softmax magnifies the rounding of the queries, which are checked on their own.
  Grid exact = std::exchange(reference_[Buffer::kQueries], read(Buffer::kQueries, batch.rows));
  spec_.latent.used() ? expect(layer, Linear::kKvUp) : reference_.attention(layer);
  reference_[Buffer::kQueries] = std::move(exact);
}

void Rig::half_layer(const Batch& batch, int layer, Half half, Launch launch) {
  const std::vector<Linear> all = linears_of(spec_, layer);
  const auto middle = std::ranges::find(all, Linear::kOutput) + 1;
  const auto linears =
      half == Half::kAttention ? std::span(all.begin(), middle) : std::span(middle, all.end());
  for (const Linear linear : linears) {
    layer_at(layer, linear);
    if (output_of(linear) != Buffer::kHidden) spoil(output_of(linear), batch.rows);
  }
  const auto issue_all = [&] {
    for (const Linear linear : linears) issue(layer, linear);
  };
  begin_step(batch);
  launch == Launch::kDirect ? issue_all() : backend_->run_layers(issue_all);
  backend_->end_step()->wait();
  for (const Linear linear : linears) {
    expect(layer, linear);
    if (linear == Linear::kQkv) reference_.attention(layer);
  }
}

Grid Rig::clearly_routed(const Batch& batch, int layer, double lead) {
  reference_.begin_step(batch);
  Grid& in = reference_[Buffer::kHidden] = random(Buffer::kHidden, batch.rows);
  for (int round = 0; round < 1000; ++round) {
    expect(layer, Linear::kRouter);
    bool clear = true;
    for (int row = 0; row < in.rows; ++row) {
      if (reference_.routings()[row].lead >= lead) continue;
      std::ranges::copy(random(Buffer::kHidden, 1).values, in.row(row));
      clear = false;
    }
    if (clear) return in;
  }
  fail_invariant("some inputs give the router a clear choice", __FILE__, __LINE__);
}

void Rig::issue_layers() {
  backend_->embed(embedding_);
  for (int layer = 0; layer < spec_.layer_count(); ++layer) {
    for (const Linear linear : linears_of(spec_, layer)) issue(layer, linear);
  }
}

std::unique_ptr<PendingStep> Rig::launch_decoder(const Batch& batch, Launch launch) {
  // Nothing may be loaded in the middle of a step.
  make_embedding();
  for (int layer = 0; layer < spec_.layer_count(); ++layer) {
    for (const Linear linear : linears_of(spec_, layer)) layer_at(layer, linear);
  }
  backend_->begin_step(batch);
  launch == Launch::kDirect ? issue_layers() : backend_->run_layers([this] { issue_layers(); });
  if (!batch.logit_rows.empty()) {
    backend_->select_rows(rows(Buffer::kHidden), rows(Buffer::kSelected));
    backend_->linear(layer_at(0, Linear::kHead).args);
    backend_->sample(rows(Buffer::kLogits));
  }
  return backend_->end_step();
}

std::vector<model::ScoredToken> Rig::decode(const Batch& batch, Launch launch) {
  for (const Buffer buffer : {Buffer::kResidual, Buffer::kHidden, Buffer::kQueries, Buffer::kAttended}) {
    spoil(buffer, limits_.max_rows);
  }
  std::vector<model::ScoredToken> tokens = launch_decoder(batch, launch)->wait();

  const LinearWeights& head = layer_at(0, Linear::kHead).weights;
  reference_.begin_step(batch);
  reference_.embed(head.parts[0], position_table_, embedding_norm_);
  for (int layer = 0; layer < spec_.layer_count(); ++layer) {
    for (const Linear linear : linears_of(spec_, layer)) {
      expect(layer, linear);
      if (linear == Linear::kQkv) reference_.attention(layer);
    }
  }
  reference_.select_rows();
  reference_.linear(0, Linear::kHead, head);
  for (size_t i = 0; i < batch.logit_rows.size(); ++i) {
    if (batch.logit_rows[i].use == LogitUse::kSample)
      reference_.store_token(batch.logit_rows[i], tokens.at(i).token);
  }
  return tokens;
}

}  // namespace lorafleet::kernels
