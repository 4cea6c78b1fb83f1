// Builds the rig's model, adapters and batches, and runs its steps.
#include "tests/kernels/rig.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <numeric>
#include <utility>

#include "config/error.h"
#include "kernels/random.h"

namespace lorafleet::kernels {
namespace {

using model::Linear;
using model::Module;

constexpr std::array kLayerLinears = {Linear::kQkv, Linear::kOutput, Linear::kGateUp, Linear::kDown};

// Keeps float32 copies of tables, and gives views of them.
class Views {
 public:
  model::TensorView of(const Table& table) {
    const auto* data = reinterpret_cast<const std::byte*>(copies_.emplace_back(table.floats()).data());
    return {data, model::DType::kFloat32, table.rows, table.cols, table.cols};
  }

 private:
  std::deque<std::vector<float>> copies_;
};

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
                        .layers = 2,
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
  spec.windows = {0, 0};
  const float scale = 1 / std::sqrt(static_cast<float>(shape.head_dim));
  spec.attention_scales = {scale, 1.5F * scale};
  return spec;
}

Rig::Rig(const Device& device, model::ModelSpec spec, const RigOptions& options)
    : spec_(std::move(spec)),
      limits_(options.limits),
      pages_(model::page_layout(spec_, device.dtype, 1, options.page_tokens.value_or(16))),
      reference_(spec_, device.dtype) {
  const BackendSetup setup{spec_, pages_, limits_, options.threads};
  backend_ = device.processor == Processor::kCuda ? make_cuda_backend(setup) : make_cpu_backend(setup);
  const auto add_buffer = [&](Buffer buffer, RowsKind kind, int cols) {
    rows_[buffer] = backend_->make_rows(kind, cols);
    widths_[buffer] = cols;
  };
  add_buffer(Buffer::kResidual, RowsKind::kResidual, spec_.hidden);
  add_buffer(Buffer::kHidden, RowsKind::kHidden, spec_.hidden);
  add_buffer(Buffer::kQueries, RowsKind::kHidden, spec_.heads * spec_.head_dim);
  add_buffer(Buffer::kAttended, RowsKind::kHidden, spec_.heads * spec_.head_dim);
  add_buffer(Buffer::kActivated, RowsKind::kHidden, spec_.intermediate);
  add_buffer(Buffer::kSelected, RowsKind::kSelected, spec_.hidden);
  add_buffer(Buffer::kLogits, RowsKind::kLogits, spec_.vocab);

  free_pages_.resize((static_cast<size_t>(options.pool_mib) << 20) / pages_.page_bytes());
  std::iota(free_pages_.begin(), free_pages_.end(), 0);
  std::ranges::sort(free_pages_, {}, [](int page) { return scramble(page); });
  backend_->make_pool(static_cast<int>(free_pages_.size()));
  backend_->poison();
}

// ---- Weights

Table Rig::draw(int row_count, int cols, double mean, double deviation) {
  return random_table(row_count, cols, mean, deviation, pages_.dtype, next_seed_++);
}

NormWeights Rig::draw_norm(int cols, model::NormKind kind) {
  return {draw(1, cols, 1, 0.25), kind == model::NormKind::kLayer ? draw(1, cols, 0, 0.25) : Table()};
}

const Vector* Rig::upload(const Table& vector) {
  if (vector.rows == 0) return nullptr;
  return static_cast<const Vector*>(handles_.emplace_back(backend_->make_vector(vector.floats())).get());
}

const Matrix* Rig::upload(Linear linear, const std::vector<Table>& parts) {
  Views views;
  std::vector<model::TensorView> viewed(parts.size());
  std::ranges::transform(parts, viewed.begin(), [&](const Table& part) { return views.of(part); });
  return static_cast<const Matrix*>(handles_.emplace_back(backend_->make_matrix(linear, viewed)).get());
}

const Rig::Layer& Rig::layer_at(int layer, Linear linear) {
  const auto [entry, is_new] = layers_.try_emplace({layer, linear});
  auto& [weights, args] = entry->second;
  if (!is_new) return entry->second;
  const auto modules = model::modules_of(spec_, linear);
  int cols = 0;
  for (const Module module : modules) {
    const auto [in, out] = model::shape_of(spec_, module);
    weights.parts.push_back(draw(out, in, 0, 1 / std::sqrt(in)));
    cols += out;
  }
  if (spec_.has_bias[static_cast<int>(modules[0])]) weights.bias = draw(1, cols, 0, 0.5);
  args = {layer,
          linear,
          &rows(input_of(linear)),
          upload(linear, weights.parts),
          upload(weights.bias),
          make_epilogue(linear, weights),
          &rows(output_of(linear))};
  return entry->second;
}

Epilogue Rig::make_epilogue(Linear linear, LinearWeights& weights) {
  if (linear == Linear::kHead) return StoreLogits{};
  if (linear == Linear::kGateUp) return Activate{};
  if (linear != Linear::kQkv) {
    weights.norm = draw_norm(spec_.hidden, spec_.norm);
    return AddAndNorm{&rows(Buffer::kResidual), {upload(weights.norm.weight), upload(weights.norm.bias)}};
  }
  if (spec_.qk_norm) {
    weights.query_norm = draw_norm(spec_.head_dim, model::NormKind::kRms);
    weights.key_norm = draw_norm(spec_.head_dim, model::NormKind::kRms);
  }
  return StoreKv{upload(weights.query_norm.weight), upload(weights.key_norm.weight)};
}

// The embedding is tied to the head.
void Rig::make_embedding() {
  if (embedding_.tokens != nullptr) return;
  embedding_norm_ = draw_norm(spec_.hidden, spec_.norm);
  embedding_ = {layer_at(0, Linear::kHead).args.weight,
                nullptr,
                &rows(Buffer::kResidual),
                {upload(embedding_norm_.weight), upload(embedding_norm_.bias)},
                &rows(Buffer::kHidden)};
  if (spec_.rope.rotary_dim > 0) return;
  position_table_ = draw(spec_.max_positions, spec_.hidden, 0, 1 / std::sqrt(spec_.hidden));
  embedding_.positions = upload(Linear::kHead, {position_table_});
}

// ---- Adapters and batches

WeightedAdapter Rig::adapter(int lora_rank, std::span<const Module> modules, float strength) {
  std::vector<LoraWeights> weights;
  for (int layer = 0; layer < spec_.layers; ++layer) {
    for (const Module module : modules) {
      if (module == Module::kHead && layer > 0) continue;
      const auto [in, out] = model::shape_of(spec_, module);
      const float scale = 0.5F + 0.375F * static_cast<float>(next_seed_ % 5);
      weights.push_back({{layer, module, lora_rank, scale},
                         draw(lora_rank, in, 0, 1 / std::sqrt(in)),
                         draw(out, lora_rank, 0, 0.5 / std::sqrt(lora_rank) / scale)});
    }
  }
  return {adapter(weights).adapter, strength};
}

WeightedAdapter Rig::adapter(int lora_rank, Linear linear, float strength) {
  return adapter(lora_rank, model::modules_of(spec_, linear), strength);
}

WeightedAdapter Rig::adapter(int lora_rank) {
  std::vector<Module> modules;
  for (const Linear linear : kLayerLinears) {
    std::ranges::copy(model::modules_of(spec_, linear), std::back_inserter(modules));
  }
  modules.push_back(Module::kHead);
  return adapter(lora_rank, modules);
}

WeightedAdapter Rig::adapter(const std::vector<LoraWeights>& weights) {
  Views views;
  std::vector<model::LoraTarget> targets;
  std::vector<model::LoraMatrices> matrices;
  for (const auto& [target, a, b] : weights) {
    targets.push_back(target);
    matrices.push_back({views.of(a), views.of(b)});
  }
  const model::AdapterLayout layout = model::adapter_layout(spec_, targets);
  Placed placed{nullptr, std::vector<int>(layout.pages(pages_))};
  for (int& page : placed.pages) page = take_page();
  placed.resident = backend_->place_adapter(*backend_->pack_adapter(layout, matrices), placed.pages);
  const ResidentAdapter* resident = placed.resident.get();
  adapters_[resident] = std::move(placed);
  reference_.add_adapter(resident, weights);
  return {resident};
}

void Rig::evict(const WeightedAdapter& adapter) {
  std::ranges::copy(adapters_.at(adapter.adapter).pages, std::back_inserter(free_pages_));
  adapters_.erase(adapter.adapter);
}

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
      std::vector<model::Token> tokens(limits_.max_model_len - 1);
      for (model::Token& token : tokens)
        token = static_cast<model::Token>(scramble(next_seed_++) % spec_.vocab);
      batch.openings.push_back({slot, tokens, static_cast<int>(tokens.size()), false, {.top_logprobs = 5}});
      slot_pages_[slot] = 0;
    }
    for (int& held = slot_pages_.at(slot); held * pages_.page_tokens < position + count; ++held) {
      batch.page_changes.push_back({slot, held, take_page()});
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

// ---- Buffers

void Rig::write(Buffer buffer, const Table& values) {
  backend_->write_rows(rows(buffer), values.floats());
  reference_[buffer] = values;
}

Table Rig::random(Buffer buffer, int row_count) { return draw(row_count, widths_.at(buffer), 0.25, 1); }

Table Rig::read(Buffer buffer, int row_count) {
  return {backend_->read_rows(rows(buffer), row_count), widths_.at(buffer)};
}

testing::AssertionResult Rig::matches(Buffer buffer, double tolerance) {
  const std::string found = difference(read(buffer, expected(buffer).rows), expected(buffer), tolerance);
  return found.empty() ? testing::AssertionSuccess() : testing::AssertionFailure() << found;
}

void Rig::spoil(Buffer buffer, int row_count) {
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
    const Table logits = read(Buffer::kLogits, row_count);
    backend_->sample(rows(Buffer::kLogits));
    backend_->end_step()->wait();
    backend_->write_rows(rows(Buffer::kLogits), logits.floats());
  } else {
    backend_->end_step()->wait();
  }
  reference_.linear(layer, linear, weights);
}

void Rig::attend(const Batch& batch, int layer) {
  const auto& [weights, args] = layer_at(layer, Linear::kQkv);
  spoil(Buffer::kQueries, batch.rows);
  spoil(Buffer::kAttended, batch.rows);
  begin_step(batch);
  backend_->linear(args);
  backend_->attention({layer, &rows(Buffer::kQueries), &rows(Buffer::kAttended)});
  backend_->end_step()->wait();
  reference_.linear(layer, Linear::kQkv, weights);
  // The softmax magnifies the rounding of the queries, which are checked on their own.
  Table exact = std::exchange(reference_[Buffer::kQueries], read(Buffer::kQueries, batch.rows));
  reference_.attention(layer);
  reference_[Buffer::kQueries] = std::move(exact);
}

void Rig::issue_layers() {
  backend_->embed(embedding_);
  for (int layer = 0; layer < spec_.layers; ++layer) {
    for (const Linear linear : kLayerLinears) {
      backend_->linear(layer_at(layer, linear).args);
      if (linear == Linear::kQkv)
        backend_->attention({layer, &rows(Buffer::kQueries), &rows(Buffer::kAttended)});
    }
  }
}

std::unique_ptr<PendingStep> Rig::launch_decoder(const Batch& batch, Launch launch) {
  // Nothing may be loaded in the middle of a step.
  make_embedding();
  for (int layer = 0; layer < spec_.layers; ++layer) {
    for (const Linear linear : kLayerLinears) layer_at(layer, linear);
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
  for (int layer = 0; layer < spec_.layers; ++layer) {
    for (const Linear linear : kLayerLinears) {
      reference_.linear(layer, linear, layer_at(layer, linear).weights);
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
