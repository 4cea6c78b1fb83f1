// Draws the rig's weights and adapters, and gives them to both sides.
#include <algorithm>
#include <cmath>
#include <deque>

#include "adapter/lower/lower.h"
#include "model/family.h"
#include "tests/kernels/rig.h"

namespace lorafleet::kernels {
namespace {

using model::Linear;
using model::Module;

// Keeps float32 copies of tables, and gives views of them.
class Views {
 public:
  TensorView of(const Grid& table) {
    const auto* data = reinterpret_cast<const std::byte*>(copies_.emplace_back(table.floats()).data());
    return {data, DType::kFloat32, table.rows, table.cols, table.cols};
  }

 private:
  std::deque<std::vector<float>> copies_;
};

}  // namespace

// ---- Weights

Grid Rig::draw(int row_count, int cols, double mean, double deviation) {
  return random_table(row_count, cols, mean, deviation, pages_.dtype, next_seed_++);
}

NormWeights Rig::draw_norm(int cols, model::NormKind kind) {
  return {draw(1, cols, 1, 0.25), kind == model::NormKind::kLayer ? draw(1, cols, 0, 0.25) : Grid()};
}

const Vector* Rig::upload(const Grid& vector) {
  if (vector.rows == 0) return nullptr;
  return static_cast<const Vector*>(handles_.emplace_back(backend_->make_vector(vector.floats())).get());
}

const Matrix* Rig::upload(Linear linear, const std::vector<Grid>& parts) {
  Views views;
  std::vector<TensorView> viewed(parts.size());
  std::ranges::transform(parts, viewed.begin(), [&](const Grid& part) { return views.of(part); });
  return static_cast<const Matrix*>(handles_.emplace_back(backend_->make_matrix(linear, viewed)).get());
}

const Matrix* Rig::draw_matrix(Linear linear, std::vector<Grid>& parts) {
  Views views;
  std::deque<RandomQuantized> quantized;
  std::vector<TensorView> viewed;
  const auto modules = model::modules_of(spec_, linear);
  for (int expert = 0; expert < copies_of(spec_, modules.front()); ++expert) {
    for (const Module module : modules) {
      const auto [in, out] = model::shape_of(spec_, module);
      const model::Slice own = slice_of(spec_, module, options_.tp_rank);
      const PartFormat format = options_.format_of ? options_.format_of(module, expert) : PartFormat{};
      if (!format.format.quantized()) {
        const double deviation = module == Module::kRouter ? options_.router_deviation : 1;
        viewed.push_back(
            views.of(parts.emplace_back(draw(out, in, 0, deviation / std::sqrt(in)))).slice(own.out, own.in));
        continue;
      }
      viewed.push_back(quantized.emplace_back(format, out, in, next_seed_++).part().slice(own.out, own.in));
      Grid& weights = parts.emplace_back(quantized.back().part_weights());
      // It is dequantized as it loads, into the model's type.
      if (module != Module::kKvUp) continue;
      for (double& weight : weights.values) weight = rounded_to(pages_.dtype, weight);
    }
  }
  return static_cast<const Matrix*>(handles_.emplace_back(backend_->make_matrix(linear, viewed)).get());
}

const Rig::Layer& Rig::layer_at(int layer, Linear linear) {
  const auto [entry, is_new] = layers_.try_emplace({layer, linear});
  auto& [weights, args] = entry->second;
  if (!is_new) return entry->second;
  const Matrix* matrix = draw_matrix(linear, weights.parts);
  int cols = 0;
  for (const Grid& part : weights.parts) cols += part.rows;
  if (spec_.has_bias[static_cast<int>(modules_of(spec_, linear)[0])]) weights.bias = draw(1, cols, 0, 0.5);
  args = {layer,
          linear,
          &rows(input_of(spec_, linear)),
          matrix,
          upload(weights.bias),
          make_epilogue(layer, linear, weights),
          rows_.at(output_of(linear)).get()};
  return entry->second;
}

Epilogue Rig::make_epilogue(int layer, Linear linear, LinearWeights& weights) {
  const auto head_norm = [&](NormWeights& norm, model::NormSite site) {
    if (const int64_t size = norm_spec(spec_, site).size; size > 0)
      norm = draw_norm(size, model::NormKind::kRms);
    return norm_at(spec_, layer, site, upload(norm.weight));
  };
  const model::CachePlace cache = cache_layout(rank_spec(spec_, options_.tp_rank)).places[layer];
  switch (linear) {
    case Linear::kHead:
      return StoreLogits{};
    case Linear::kGateUp:
    case Linear::kSharedGateUp:
      return Activate{spec_.activation};
    case Linear::kOutput:
    case Linear::kDown:
    case Linear::kExpertDown: {
      weights.norm = draw_norm(spec_.hidden, spec_.norm);
      const auto [next, site] = linear == Linear::kOutput ? std::pair(layer, model::NormSite::kMlp)
                                : layer + 1 < spec_.layer_count()
                                    ? std::pair(layer + 1, model::NormSite::kAttention)
                                    : std::pair(0, model::NormSite::kFinal);
      return AddAndNorm{&rows(Buffer::kResidual),
                        norm_at(spec_, next, site, upload(weights.norm.weight), upload(weights.norm.bias))};
    }
    case Linear::kQkv:
      return StoreKv{head_norm(weights.query_norm, model::NormSite::kQuery),
                     head_norm(weights.key_norm, model::NormSite::kKey), cache};
    case Linear::kLatents:
      return StoreLatents{head_norm(weights.query_norm, model::NormSite::kQuery),
                          head_norm(weights.key_norm, model::NormSite::kKey), cache};
    case Linear::kRouter:
      // Some merits are then below zero.
      if (spec_.experts.scoring == model::Scoring::kSigmoid)
        weights.choice_bias = draw(1, spec_.experts.count, -0.6, 0.2);
      return Route{upload(weights.choice_bias)};
    default:
      return Store{};
  }
}

// The embedding is tied to the head.
void Rig::make_embedding() {
  if (embedding_.tokens != nullptr) return;
  embedding_norm_ = draw_norm(spec_.hidden, spec_.norm);
  embedding_ = {layer_at(0, Linear::kHead).args.weight, nullptr, &rows(Buffer::kResidual),
                norm_at(spec_, 0, model::NormSite::kAttention, upload(embedding_norm_.weight),
                        upload(embedding_norm_.bias)),
                &rows(Buffer::kHidden)};
  if (spec_.rope.rotary_dim > 0) return;
  position_table_ = draw(spec_.max_positions, spec_.hidden, 0, 1 / std::sqrt(spec_.hidden));
  embedding_.positions = upload(Linear::kHead, {position_table_});
}

void Rig::forget_weights() {
  backend_->forget_recordings();
  handles_.clear();
  layers_.clear();
  embedding_ = {};
}

// ---- Adapters

WeightedAdapter Rig::adapter(int lora_rank, std::span<const Module> modules, float strength) {
  std::vector<LoraWeights> weights;
  for (int layer = 0; layer < spec_.layer_count(); ++layer) {
    for (const Module module : modules) {
      if (module == Module::kHead && layer > 0) continue;
      const auto [in, out] = model::shape_of(spec_, module);
      for (int expert = 0; expert < copies_of(spec_, module); ++expert) {
        const float scale = 0.5F + 0.375F * static_cast<float>(next_seed_ % 5);
        weights.push_back({{layer, module, lora_rank, scale, expert},
                           draw(lora_rank, in, 0, 1 / std::sqrt(in)),
                           draw(out, lora_rank, 0, 0.5 / std::sqrt(lora_rank) / scale)});
      }
    }
  }
  return {adapter(weights).adapter, strength};
}

WeightedAdapter Rig::adapter(int lora_rank, Linear linear, float strength) {
  return adapter(lora_rank, model::modules_of(spec_, linear), strength);
}

WeightedAdapter Rig::adapter(int lora_rank) {
  std::vector<Module> modules;
  for (const Linear linear : linears_of(spec_)) {
    std::ranges::copy(model::modules_of(spec_, linear), std::back_inserter(modules));
  }
  return adapter(lora_rank, modules);
}

WeightedAdapter Rig::adapter(const std::vector<LoraWeights>& weights) {
  Views views;
  std::vector<model::LoraTarget> targets;
  std::vector<model::LoraMatrices> matrices;
  for (const auto& [target, a, b] : weights) {
    targets.push_back(target);
    const model::Slice own = lora_slice_of(spec_, target.module, options_.tp_rank);
    matrices.push_back({views.of(a).slice({0, a.rows}, own.in), views.of(b).slice(own.out, {0, b.cols})});
  }
  const model::AdapterLayout layout = model::adapter_layout(spec_, targets, options_.tp_rank);
  const ResidentAdapter* resident = place(layout, *backend_->pack_adapter(layout, matrices, {}));
  reference_.add_adapter(resident, weights);
  return {resident};
}

WeightedAdapter Rig::variant(const model::Adapter& adapter) {
  make_embedding();
  Views views;
  // The module's weight and bias.
  const auto views_of = [&](int layer, Module module) {
    const std::vector<Linear> linears = linears_of(spec_);
    const Linear linear = *std::ranges::find_if(linears, [&](Linear candidate) {
      return std::ranges::count(modules_of(spec_, candidate), module) > 0;
    });
    const LinearWeights& weights = layer_at(layer, linear).weights;
    const int part = place_of(module) - place_of(modules_of(spec_, linear).front());
    const TensorView bias = views.of(weights.bias);
    Range outputs = {0, weights.parts[part].rows};
    for (int before = 0; before < part; ++before) outputs.begin += weights.parts[before].rows;
    return std::pair(views.of(weights.parts[part]), bias.rows > 0 ? bias.slice({0, 1}, outputs) : bias);
  };
  const model::PristineWeights base = {
      .weight = [&](int layer, Module module) { return views_of(layer, module).first; },
      .bias = [&](int layer, Module module) { return views_of(layer, module).second; },
      .embedding =
          [&](model::Embedding embedding) {
            return embedding == model::Embedding::kTokens ? views_of(0, Module::kHead).first
                                                          : views.of(position_table_);
          }};
  const model::LoweredAdapter lowered =
      lower(spec_, settle(spec_, adapter, base), pages_.dtype, options_.tp_rank);
  const ResidentAdapter* resident =
      place(layout_of(spec_, adapter, options_.tp_rank),
            *backend_->pack_adapter(lowered.layout, lowered.matrices, lowered.extras));
  reference_.add_variant(resident, adapter);
  return {resident};
}

const ResidentAdapter* Rig::place(const model::AdapterLayout& layout, const PackedAdapter& packed) {
  Placed placed{nullptr, std::vector<int>(layout.pages(pages_))};
  for (int& page : placed.pages) page = take_page();
  placed.resident = backend_->place_adapter(packed, placed.pages);
  const ResidentAdapter* resident = placed.resident.get();
  adapters_[resident] = std::move(placed);
  return resident;
}

void Rig::evict(const WeightedAdapter& adapter) {
  std::ranges::copy(adapters_.at(adapter.adapter).pages, std::back_inserter(free_pages_));
  adapters_.erase(adapter.adapter);
}

}  // namespace lorafleet::kernels
