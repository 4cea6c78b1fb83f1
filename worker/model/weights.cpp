// Slices a checkpoint's tensors and hands them to the back end.
#include "worker/model/weights.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <future>

#include "base/error.h"
#include "model/family.h"
#include "model/quantization/footprint.h"
#include "model/quantization/random_matrix.h"
#include "worker/model/layer_tensors.h"

namespace lorafleet::worker {
namespace {

using model::HeldTensor;
using model::Linear;
using model::NormSite;

float dummy_amplitude(const model::ModelSpec& spec, Linear kind) {
  return std::sqrt(3.0F / static_cast<float>(shape_of(spec, modules_of(spec, kind).front()).in));
}

class WeightLoader {
 public:
  WeightLoader(kernels::Backend& backend, const model::ModelSpec& spec, const model::Checkpoint* checkpoint,
               std::vector<model::MergeItem> stack, model::TpRank tp_rank)
      : backend_(backend),
        spec_(spec),
        checkpoint_(checkpoint),
        tp_rank_(tp_rank),
        seed_(static_cast<uint64_t>(tp_rank.index) << 32) {
    if (checkpoint) source_.emplace(spec, *checkpoint, std::move(stack));
  }

  Weights load(std::span<const int> offloaded_layers) {
    Weights weights;
    weights.tokens = tokens();
    if (spec_.rope.rotary_dim == 0) weights.positions = positions();
    if (spec_.layer_input > 0) weights.layer_inputs = layer_input_table();
    // Mapped pages that are kept would double the process's resident memory.
    if (checkpoint_) checkpoint_->release_pages();
    for (int index = 0; index < spec_.layer_count(); ++index) {
      std::future<void> reading_ahead;
      if (checkpoint_ && index + 1 < spec_.layer_count())
        reading_ahead = std::async(std::launch::async, [&] { checkpoint_->read_ahead(index + 1); });
      weights.layers.push_back(layer(index));
      if (const auto place = std::ranges::find(offloaded_layers, index); place != offloaded_layers.end())
        offload(static_cast<int>(place - offloaded_layers.begin()), weights.layers.back());
      if (checkpoint_) checkpoint_->release_pages(index);
    }
    weights.final_norm = norm(0, NormSite::kFinal);
    // As in transformers, a checkpoint that stores a different head is not tied, whatever its config says.
    const bool tied = checkpoint_ ? source_->tied_head() : spec_.tied_head;
    weights.head = tied ? LinearWeights{weights.tokens, bias(0, Linear::kHead)} : linear(0, Linear::kHead);
    if (checkpoint_) checkpoint_->release_pages();
    return weights;
  }

 private:
  void offload(int place, const LayerWeights& weights) {
    std::vector<kernels::Matrix*> matrices;
    for (const auto& [kind, own] : weights.linears) {
      if (can_offload(kind)) matrices.push_back(own.matrix.get());
    }
    backend_.offload(place, matrices);
  }

  LayerWeights layer(int index) {
    LayerWeights weights;
    for (const NormSite site : norms_of(spec_, index)) weights.norms[site] = norm(index, site);
    for (const Linear kind : linears_of(spec_, index)) weights.linears[kind] = linear(index, kind);
    for (const model::LayerTensor tensor : tensors_of(spec_, index)) {
      const std::vector<float> values = rank_values_of(spec_, checkpoint_, index, tensor, tp_rank_);
      if (tensor == model::LayerTensor::kLayerScale) {
        weights.scale = values.front();
      } else if (!values.empty()) {
        weights.tensors[tensor] = backend_.make_vector(values);
      }
    }
    return weights;
  }

  LinearWeights linear(int layer, Linear kind) {
    if (!checkpoint_)
      return {make_dummy_matrix(backend_, spec_, layer, kind, ++seed_, tp_rank_), bias(layer, kind)};
    const std::span<const model::Module> modules = modules_of(spec_, kind);
    std::vector<HeldTensor> held;
    std::vector<TensorView> parts;
    const Range copies = is_expert(modules.front()) ? experts_of(spec_, tp_rank_) : Range{0, 1};
    for (auto expert = static_cast<int>(copies.begin); expert < copies.begin + copies.size; ++expert) {
      for (const model::Module module : modules) {
        const model::Slice slice = slice_of(spec_, module, tp_rank_);
        parts.push_back(
            held.emplace_back(source_->weight(layer, module, expert)).view.slice(slice.out, slice.in));
      }
    }
    return {matrix(kind, parts), bias(layer, kind)};
  }

  std::unique_ptr<kernels::Vector> bias(int layer, Linear kind) {
    // Each rank's share of the shared expert is stored as it is, and the bias must count once.
    if (kind == Linear::kSharedDown && !tp_rank_.leads()) return nullptr;
    std::vector<float> values;
    bool any = false;
    for (const model::Module module : modules_of(spec_, kind)) {
      const Range out = slice_of(spec_, module, tp_rank_).out;
      values.resize(values.size() + out.size);
      const std::optional<HeldTensor> held = source_ ? source_->bias(layer, module) : std::nullopt;
      any |= held || spec_.has_bias[static_cast<size_t>(module)];
      if (!held) continue;
      held->view.slice({0, 1}, out).read_row(0, &values[values.size() - out.size], DType::kFloat32);
    }
    return any ? backend_.make_vector(values) : nullptr;
  }

  NormWeights norm(int layer, NormSite site) {
    const auto [size, kind, epsilon, offset] = norm_spec(spec_, site);
    const Range own = slice_of(spec_, site, tp_rank_);
    NormWeights weights{checkpoint_
                            ? vector(source_->norm_weight(layer, site).view.slice({0, 1}, own), offset)
                            : filled(static_cast<int>(own.size), 1)};
    if (kind == model::NormKind::kLayer)
      weights.bias = checkpoint_ ? vector(source_->norm_bias(layer, site).view) : filled(size, 0);
    return weights;
  }

  std::unique_ptr<kernels::Matrix> tokens() {
    if (!checkpoint_)
      return backend_.make_random_matrix(Linear::kHead, dummy_amplitude(spec_, Linear::kHead), ++seed_);
    const model::Slice slice = slice_of(spec_, model::Module::kHead, tp_rank_);
    return matrix(Linear::kHead, {source_->token_embedding().view.slice(slice.out, slice.in)});
  }

  std::unique_ptr<kernels::Matrix> positions() {
    if (checkpoint_) return matrix(Linear::kHead, {source_->position_embedding().view});
    return table_of_zeros(spec_.max_positions, spec_.hidden);
  }

  std::unique_ptr<kernels::Matrix> layer_input_table() {
    const Range tokens = slice_of(spec_, model::Module::kHead, tp_rank_).out;
    const int cols = shape_of(spec_, model::Module::kLayerInputs).out;
    if (!checkpoint_) return table_of_zeros(tokens.size, cols);
    return matrix(Linear::kHead, {checkpoint_->layer_input_table().slice(tokens, {0, cols})});
  }

  std::unique_ptr<kernels::Matrix> table_of_zeros(int64_t rows, int cols) {
    const std::vector<float> zeros(cols);
    return matrix(
        Linear::kHead,
        {{.data = std::as_bytes(std::span(zeros)).data(), .rows = rows, .cols = cols, .row_stride = 0}});
  }

  std::unique_ptr<kernels::Matrix> matrix(Linear kind, const std::vector<TensorView>& parts) {
    return backend_.make_matrix(kind, parts);
  }

  std::unique_ptr<kernels::Vector> vector(const TensorView& view, float offset = 0) {
    std::vector<float> values(view.cols);
    view.read_row(0, values.data(), DType::kFloat32);
    for (float& value : values) value += offset;
    return backend_.make_vector(values);
  }

  std::unique_ptr<kernels::Vector> filled(int size, float value) {
    return backend_.make_vector(std::vector<float>(size, value));
  }

  kernels::Backend& backend_;
  const model::ModelSpec& spec_;
  const model::Checkpoint* checkpoint_;
  std::optional<model::MergedWeights> source_;
  model::TpRank tp_rank_;
  uint64_t seed_;
};

}  // namespace

std::unique_ptr<kernels::Matrix> make_dummy_matrix(kernels::Backend& backend, const model::ModelSpec& spec,
                                                   int layer, Linear linear, uint64_t seed,
                                                   model::TpRank tp_rank) {
  const float amplitude = dummy_amplitude(spec, linear);
  const std::span<const model::Module> modules = modules_of(spec, linear);
  const auto format_of = [&](model::Module module) { return spec.quantization.format_of(layer, module); };
  if (std::ranges::none_of(modules, &WeightFormat::quantized, format_of))
    return backend.make_random_matrix(linear, amplitude, seed);
  std::deque<model::RandomMatrix> matrices;
  std::vector<TensorView> parts;
  for (int expert = 0; expert < copies_of(rank_spec(spec, tp_rank), modules.front()); ++expert) {
    for (const model::Module module : modules) {
      const model::Slice slice = slice_of(spec, module, tp_rank);
      const uint64_t own_seed = seed * 65537 + parts.size();
      parts.push_back(
          matrices.emplace_back(format_of(module), slice.out.size, slice.in.size, amplitude, own_seed)
              .view());
    }
  }
  return backend.make_matrix(linear, parts);
}

Weights load_weights(kernels::Backend& backend, const model::ModelSpec& spec,
                     const model::Checkpoint* checkpoint, std::vector<model::MergeItem> stack,
                     model::TpRank tp_rank, std::span<const int> offloaded_layers) {
  return WeightLoader(backend, spec, checkpoint, std::move(stack), tp_rank).load(offloaded_layers);
}

}  // namespace lorafleet::worker
