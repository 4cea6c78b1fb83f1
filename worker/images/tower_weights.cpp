// Takes each tensor by its name.
#include "worker/images/tower_weights.h"

#include <fmt/format.h>

#include "model/unclaimed.h"

namespace lorafleet::worker {
namespace {

using model::Shape;
using model::StoredTensor;

class TowerLoader {
 public:
  TowerLoader(kernels::Backend& backend, const model::VisionSpec& vision, const model::Checkpoint& checkpoint)
      : backend_(backend), vision_(vision), spec_(vision.tower), names_(tower_names(vision)) {
    for (const StoredTensor& tensor : checkpoint.tower_tensors())
      tensors_.add(model::tower_path(tensor.name), tensor);
    weights_.layers.resize(spec_.layers.size());
    weights_.merge_norms.resize(spec_.layers.size());
  }

  TowerWeights load() {
    for (const model::StoredLinear& linear : tower_linears(vision_)) take_linear(linear);
    for (int layer = 0; layer < vision_.depth; ++layer) {
      const std::string own = fmt::format("{}.{}.", names_.layers, layer);
      take_norm(own + names_.attention_norm, layer, model::NormSite::kAttention);
      take_norm(own + names_.mlp_norm, layer, model::NormSite::kMlp);
    }
    take_norm(names_.final_norm, vision_.depth, model::NormSite::kAttention);
    weights_.positions = floats(names_.positions + ".weight",
                                {int64_t{vision_.table_side} * vision_.table_side, spec_.hidden});
    for (size_t index = 0; index < vision_.taps.size(); ++index) {
      const std::string own = fmt::format("{}.{}.norm.", names_.taps, index);
      weights_.merge_norms[vision_.taps[index]] = {floats(own + "weight", {spec_.ends.merged}),
                                                   floats(own + "bias", {spec_.ends.merged})};
    }
    if (vision_.averages) take_mean_connector();
    return std::move(weights_);
  }

 private:
  static std::vector<float> floats_in(const TensorView& view, int64_t stride) {
    std::vector<float> values(view.rows * stride);
    for (int64_t row = 0; row < view.rows; ++row) view.read_row(row, &values[row * stride], DType::kFloat32);
    return values;
  }

  std::vector<float> floats(const std::string& name, const Shape& shape) {
    return floats_in(tensors_.take(name, shape), shape.back());
  }

  // The convolution is a linear layer on a patch's pixels.
  TensorView take_patch_weights(const model::StoredLinear& linear) {
    Shape shape = {linear.out, images::kChannels, vision_.patch, vision_.patch};
    if (vision_.framing == model::Framing::kWhole) shape.insert(shape.begin() + 2, vision_.frames);
    const TensorView stored = tensors_.take(linear.path + ".weight", shape);
    padded_ = floats_in({stored.data, stored.dtype, linear.out, linear.in, linear.in}, spec_.ends.patch);
    return {std::as_bytes(std::span(padded_)).data(), DType::kFloat32, linear.out, spec_.ends.patch,
            spec_.ends.patch};
  }

  // Queries, keys and values may come one by one, and make one matrix.
  void take_linear(const model::StoredLinear& linear) {
    const TensorView weight = linear.parts.front().module == model::Module::kPatches
                                  ? take_patch_weights(linear)
                                  : tensors_.take(linear.path + ".weight", {linear.out, linear.in});
    if (tensors_.has(linear.path + ".bias"))
      std::ranges::copy(floats(linear.path + ".bias", {linear.out}), std::back_inserter(bias_));
    for (const model::StoredLinear::Part& part : linear.parts)
      parts_.push_back(weight.slice(part.out, {0, weight.cols}));
    for (const model::Linear kind : linears_of(spec_, 0)) {
      if (modules_of(spec_, kind).back() != linear.parts.back().module) continue;
      weights_.layers[linear.layer].linears[kind] = {backend_.make_matrix(kind, parts_),
                                                     bias_.empty() ? nullptr : backend_.make_vector(bias_)};
      parts_.clear();
      bias_.clear();
    }
  }

  void take_norm(const std::string& path, int layer, model::NormSite site) {
    weights_.layers[layer].norms[site] = {backend_.make_vector(floats(path + ".weight", {spec_.hidden})),
                                          backend_.make_vector(floats(path + ".bias", {spec_.hidden}))};
  }

  void take_mean_connector() {
    std::vector<float>& norm = weights_.merge_norms.back().weight;
    norm = floats(names_.mean_norm + ".weight", {spec_.hidden});
    for (float& weight : norm) weight += 1;
    const TensorView weight =
        tensors_.take(names_.mean_projection, {spec_.hidden, spec_.ends.features}).transposed();
    weights_.layers.back().linears[model::Linear::kMergeOut].matrix =
        backend_.make_matrix(model::Linear::kMergeOut, {&weight, 1});
  }

  kernels::Backend& backend_;
  const model::VisionSpec& vision_;
  const model::ModelSpec& spec_;
  model::TowerNames names_;
  model::Unclaimed tensors_;
  TowerWeights weights_;
  std::vector<float> padded_;
  std::vector<TensorView> parts_;  // These two are of the linear layer that is being gathered.
  std::vector<float> bias_;
};

}  // namespace

TowerWeights load_tower_weights(kernels::Backend& backend, const model::VisionSpec& vision,
                                const model::Checkpoint& checkpoint) {
  return TowerLoader(backend, vision, checkpoint).load();
}

}  // namespace lorafleet::worker
