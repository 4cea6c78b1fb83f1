// Every patch of a view needs the keys of all the others. So a layer goes over the chunks twice: first for
// the keys and values, which overwrite the last layer's, and then for the rest.
#include "worker/images/tower.h"

#include <cmath>
#include <numeric>
#include <set>

namespace lorafleet::worker {
namespace {

constexpr int kMostViews = 16;
constexpr int kLeastChunkRows = 64;
constexpr int kMostChunkRows = 4096;
// The ranks of one pass's different adapters may add up to this, on every linear layer.
constexpr int kTowerRanks = 256;

int most_patches(const model::VisionSpec& vision, int max_model_len) {
  if (vision.framing != model::Framing::kWhole) return vision.table_side * vision.table_side;
  // Rounding up may take a narrow view past the limit on pixels.
  constexpr int64_t kRoundingTokens = 256;
  const int unit = vision.patch * vision.merge;
  const int64_t tokens = vision.most_pixels / unit / unit + kRoundingTokens;
  return static_cast<int>(std::min<int64_t>(tokens, max_model_len) * vision.patches_per_token());
}

int pages_for_loras(const model::VisionSpec& vision, const model::PageLayout& pages) {
  std::vector<model::LoraTarget> targets;
  for (const model::StoredLinear& linear : tower_linears(vision)) {
    for (const model::StoredLinear::Part& part : linear.parts)
      targets.push_back({linear.layer, part.module, kTowerRanks});
  }
  return adapter_layout(vision.tower, targets).pages(pages) + kMostViews;
}

}  // namespace

kernels::BackendSetup Tower::setup_beside(const kernels::BackendSetup& decoder) {
  const model::VisionSpec& vision = *decoder.spec.vision;
  const int rows = std::clamp(decoder.limits.max_rows, kLeastChunkRows, kMostChunkRows);
  return {.spec = vision.tower,
          .pages = page_layout(vision.tower, decoder.pages.dtype, 1),
          .limits = {.max_rows = rows,
                     .max_logit_rows = 1,
                     .max_slots = kMostViews,
                     .max_model_len = std::max(rows, most_patches(vision, decoder.limits.max_model_len)),
                     .max_row_groups = rows * model::groups_of(kTowerRanks)},
          .threads = decoder.threads,
          .gpu = decoder.gpu,
          .cuda = {.graphs = false, .early_starts = false, .side_stream = decoder.cuda.side_stream}};
}

Tower::Tower(std::shared_ptr<const model::VisionSpec> vision, const model::Checkpoint& checkpoint,
             kernels::BackendSetup setup, std::unique_ptr<kernels::Backend> backend)
    : vision_(std::move(vision)),
      setup_(std::move(setup)),
      backend_(std::move(backend)),
      weights_(load_tower_weights(*backend_, *vision_, checkpoint)),
      kv_pages_(setup_.table_pages() + kMostViews),
      adapter_pages_(pages_for_loras(*vision_, setup_.pages)),
      cache_(cache_layout(setup_.spec).places.front()) {
  const model::ModelSpec& spec = setup_.spec;
  const auto rows = [this](int cols) { return backend_->make_rows(kernels::RowsKind::kHidden, cols); };
  for (int first = 0; first < setup_.limits.max_model_len; first += chunk_rows())
    chunks_.push_back({backend_->make_rows(kernels::RowsKind::kResidual, spec.hidden), rows(spec.hidden),
                       rows(spec.hidden)});
  pixels_ = rows(spec.ends.patch);
  attended_ = rows(spec.hidden);
  inner_ = rows(spec.intermediate);
  merged_ = rows(spec.ends.merged);
  if (spec.ends.has_inner) merged_inner_ = rows(spec.ends.merged);
  features_ = rows(spec.ends.features);
  backend_->make_pool(kv_pages_ + adapter_pages_);
}

std::shared_ptr<const TowerLoras> Tower::pack(const model::Adapter& adapter) const {
  const model::AdapterLayout layout = adapter_layout(setup_.spec, adapter.targets);
  return std::make_shared<const TowerLoras>(TowerLoras{backend_->pack_adapter(layout, adapter.matrices, {}),
                                                       layout.pages(setup_.pages), layout.max_groups});
}

bool Tower::fits(std::span<const TowerInput> inputs) const {
  std::set<const TowerLoras*> distinct;
  int pages = 0;
  int patches = 0;
  for (const TowerInput& input : inputs) {
    patches += input.view.patches();
    int groups = 0;
    for (const WeightedLoras& adapter : input.adapters) {
      groups += adapter.loras->groups;
      if (distinct.insert(adapter.loras.get()).second) pages += adapter.loras->pages;
    }
    if (groups > model::groups_of(kTowerRanks)) return false;
  }
  // Views share a pass only as far as that fills one step.
  return std::ssize(inputs) <= kMostViews && pages <= adapter_pages_ &&
         patches <= (inputs.size() == 1 ? setup_.limits.max_model_len : chunk_rows());
}

// The views of one image follow each other, and then the adapters stay where they are.
void Tower::place_adapters() {
  decltype(residents_) wanted;
  for (const TowerInput& input : inputs_) {
    for (const WeightedLoras& adapter : input.adapters) wanted.try_emplace(adapter.loras);
  }
  if (std::ranges::all_of(wanted, [this](const auto& entry) { return residents_.contains(entry.first); }))
    return;
  residents_ = std::move(wanted);
  int next_page = kv_pages_;
  for (auto& [loras, resident] : residents_) {
    std::vector<int> pages(loras->pages);
    std::iota(pages.begin(), pages.end(), next_page);
    next_page += loras->pages;
    resident = backend_->place_adapter(*loras->packed, pages);
  }
}

void Tower::begin(std::vector<TowerInput> inputs) {
  inputs_ = std::move(inputs);
  place_adapters();
  int patches = 0;
  for (int slot = 0; slot < std::ssize(inputs_); ++slot) {
    patches += inputs_[slot].view.patches();
    for (int index = 0; index * setup_.pages.page_tokens < inputs_[slot].view.patches(); ++index)
      page_changes_.push_back({slot, index, static_cast<int>(page_changes_.size())});
  }
  const auto on_each_chunk = [&](auto work) {
    for (int first = 0; first < patches; first += chunk_rows())
      add_slice(first, 1, [work, &chunk = chunks_[first / chunk_rows()]](const kernels::Batch& batch) {
        work(batch, chunk);
      });
  };
  const auto connect_all = [&](int layer, int level) {
    const int per_token = vision_->patches_per_token();
    for (int first = 0; first < patches / per_token; first += chunk_rows())
      add_slice(first, per_token,
                [=, this](const kernels::Batch& batch) { connect(layer, level, first, batch); });
  };
  on_each_chunk([this](const kernels::Batch& batch, const Chunk& chunk) { embed(batch, chunk); });
  for (int layer = 0, level = 0; layer < vision_->depth; ++layer) {
    on_each_chunk([=, this](const kernels::Batch&, const Chunk& chunk) {
      linear(layer, model::Linear::kQkv, chunk.normed, kernels::StoreKv{.cache = cache_}, chunk.queries);
    });
    on_each_chunk([=, this](const kernels::Batch&, const Chunk& chunk) { attend_and_feed(layer, chunk); });
    if (std::ranges::count(vision_->taps, layer) > 0) connect_all(layer, ++level);
  }
  connect_all(vision_->depth, 0);
}

void Tower::run_slice() {
  slices_.front()();
  slices_.pop_front();
  if (slices_.empty()) inputs_.clear();
}

void Tower::add_slice(int first, int patches_per_row, std::function<void(const kernels::Batch&)> work) {
  slices_.emplace_back([=, this, work = std::move(work)] {
    kernels::Batch batch = batch_from(first, patches_per_row);
    batch.page_changes = std::exchange(page_changes_, {});
    backend_->begin_step(batch);
    work(batch);
    backend_->end_step()->wait();
  });
}

kernels::Batch Tower::batch_from(int first, int patches_per_row) const {
  kernels::Batch batch;
  for (int slot = 0; slot < std::ssize(inputs_); ++slot) {
    const TowerInput& input = inputs_[slot];
    const int all = input.view.patches() / patches_per_row;
    const int position = std::min(first, all);
    const int rows = std::min(all - position, chunk_rows() - batch.rows);
    first -= position;
    if (rows == 0) continue;
    batch.runs.push_back({slot, position, rows, all});
    kernels::Segment& segment = batch.segments.emplace_back(kernels::Segment{batch.rows, rows});
    for (const auto& [loras, strength] : input.adapters)
      segment.adapters.push_back({residents_.at(loras).get(), strength});
    for (int row = 0; row < rows && !setup_.spec.rope.axes.empty(); ++row) {
      const PatchPlace place = place_of_patch(*vision_, input.view, position + row);
      batch.coordinates.push_back({0, place.row, place.col});
    }
    batch.rows += rows;
  }
  return batch;
}

void Tower::embed(const kernels::Batch& batch, const Chunk& chunk) {
  const size_t width = setup_.spec.ends.patch;
  const size_t hidden = setup_.spec.hidden;
  std::vector<float> pixels(batch.rows * width);
  std::vector<float> positions(batch.rows * hidden);
  size_t row = 0;
  for (const kernels::Run& run : batch.runs) {
    const View& view = inputs_[run.slot].view;
    for (int patch = run.position; patch < run.position + run.rows; ++patch, ++row) {
      const PatchPlace place = place_of_patch(*vision_, view, patch);
      write_pixels(*vision_, view, place, &pixels[row * width]);
      add_position(*vision_, weights_.positions, view, place, &positions[row * hidden]);
    }
  }
  backend_->write_rows(*pixels_, pixels);
  backend_->write_rows(*chunk.residual, positions);
  linear(0, model::Linear::kPatches, pixels_, add_then(chunk, 0, model::NormSite::kAttention), chunk.normed);
}

void Tower::attend_and_feed(int layer, const Chunk& chunk) {
  backend_->attention({.cache = cache_,
                       .scale = 1 / std::sqrt(static_cast<float>(setup_.spec.head_dim)),
                       .queries = chunk.queries.get(),
                       .out = attended_.get()});
  linear(layer, model::Linear::kOutput, attended_, add_then(chunk, layer, model::NormSite::kMlp),
         chunk.normed);
  linear(layer, model::Linear::kGateUp, chunk.normed, kernels::Activate{setup_.spec.activation}, inner_);
  linear(layer, model::Linear::kDown, inner_, add_then(chunk, layer + 1, model::NormSite::kAttention),
         chunk.normed);
}

// The last connector reads the final norm's result, and a tap reads the residual.
void Tower::connect(int layer, int level, int first_token, const kernels::Batch& batch) {
  std::vector<float> patches;
  const int end = (first_token + batch.rows) * vision_->patches_per_token();
  for (int patch = first_token * vision_->patches_per_token(); patch < end; patch += chunk_rows()) {
    const Chunk& chunk = chunks_[patch / chunk_rows()];
    const std::vector<float> part = backend_->read_rows(level == 0 ? *chunk.normed : *chunk.residual,
                                                        std::min(chunk_rows(), end - patch));
    patches.insert(patches.end(), part.begin(), part.end());
  }
  backend_->write_rows(*merged_, merge_patches(*vision_, std::move(patches), weights_.merge_norms[layer]));
  if (merged_inner_)
    linear(layer, model::Linear::kMergeIn, merged_, kernels::Activate{model::Activation::kGelu},
           merged_inner_);
  linear(layer, model::Linear::kMergeOut, merged_inner_ ? merged_inner_ : merged_, kernels::Store{},
         features_);
  const std::vector<float> features = backend_->read_rows(*features_, batch.rows);
  const size_t width = setup_.spec.ends.features;
  size_t row = 0;
  for (const kernels::Run& run : batch.runs) {
    for (size_t token = run.position; token < static_cast<size_t>(run.position) + run.rows; ++token, ++row)
      std::copy_n(&features[row * width], width,
                  inputs_[run.slot].features + (token * vision_->levels() + level) * width);
  }
}

void Tower::linear(int layer, model::Linear linear, const Rows& in, const kernels::Epilogue& epilogue,
                   const Rows& out) {
  const LinearWeights& weights = weights_.layers[layer].linears.at(linear);
  backend_->linear({layer, linear, in.get(), weights.matrix.get(), weights.bias.get(), epilogue, out.get()});
}

kernels::AddAndNorm Tower::add_then(const Chunk& chunk, int layer, model::NormSite site) const {
  const NormWeights& norm = weights_.layers[layer].norms.at(site);
  return {chunk.residual.get(),
          kernels::norm_at(setup_.spec, layer, site, norm.weight.get(), norm.bias.get())};
}

}  // namespace lorafleet::worker
