// Matrices are shown in place. Small tensors are copied, to undo what the converter did to their values.
#include "model/gguf/weights.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <charconv>
#include <cmath>
#include <numeric>

#include "base/json.h"
#include "model/family.h"
#include "model/gguf/matrix.h"
#include "model/gguf/tensors.h"

namespace lorafleet::model {
namespace {

// -1 outside the layers.
int gguf_layer_of(std::string_view name) {
  constexpr std::string_view kStart = "blk.";
  int layer = -1;
  if (name.starts_with(kStart))
    std::from_chars(name.data() + kStart.size(), name.data() + name.size(), layer);
  return layer;
}

class GgufLoader {
 public:
  GgufLoader(std::span<const StoredTensor> stored, const ModelSpec& spec) : spec_(spec), tensors_(stored) {
    taken_.layer_bytes.resize(spec.layer_count());
    for (const StoredTensor& tensor : stored) {
      const int layer = gguf_layer_of(tensor.name);
      if (layer >= 0 && layer < spec.layer_count()) taken_.layer_bytes[layer].push_back(tensor.bytes);
      if (is_needless(tensor.name, layer)) tensors_.take(tensor.name);
    }
  }

  CheckpointTensors load(WeightPart part) {
    take_ends();
    for (const StoredNorm& norm : stored_norms(spec_)) take_norm(norm);
    if (part == WeightPart::kEnds) return std::move(taken_);
    for (int layer = 0; layer < spec_.layer_count(); ++layer) {
      for (const Linear linear : linears_of(spec_, layer)) {
        for (const Module module : modules_of(spec_, linear)) take_module(layer, module);
      }
      for (const LayerTensor tensor : tensors_of(spec_, layer))
        taken_.layer_tensors[{layer, tensor}] =
            keep(values_of(layer, tensor), shape_of(spec_, tensor).back());
    }
    if (const auto unexplained = tensors_.first_not_taken())
      throw InputError(
          fmt::format("tensor {} has no place in a {} model", in_quotes(*unexplained), spec_.family));
    return std::move(taken_);
  }

 private:
  // The config has the factors of the rotation, and the layers past the last only guess further tokens.
  bool is_needless(const std::string& name, int layer) const {
    if (name.starts_with("rope_f") || layer >= spec_.layer_count()) return true;
    return layer >= 0 && spec_.layers[layer].kv_source &&
           (name.starts_with(in_gguf_layer(layer, "attn_k")) ||
            name.starts_with(in_gguf_layer(layer, "attn_v")));
  }

  // Dimensions of 1 may be left out.
  const StoredTensor& take(const std::string& name, Shape shape) {
    const StoredTensor& tensor = tensors_.take(name);
    Shape stored = tensor.shape;
    const bool rows_fit = stored.back() == shape.back() || shape.back() == 1;
    std::erase(stored, 1);
    std::erase(shape, 1);
    if (stored != shape || !rows_fit)
      throw InputError(fmt::format("tensor {} has the shape {}, where the model needs {}", in_quotes(name),
                                   stored, shape));
    return tensor;
  }

  std::vector<float> floats(const std::string& name, const Shape& shape) {
    const StoredTensor& tensor = take(name, shape);
    return tensor.view(tensor.shape).floats();
  }

  template <class Value>
  const Value& keep_alive(Value value) {
    const auto kept = std::make_shared<const Value>(std::move(value));
    taken_.kept.push_back(kept);
    return *kept;
  }

  TensorView keep(std::vector<float> values, int64_t cols) {
    const std::vector<float>& kept = keep_alive(std::move(values));
    return {std::as_bytes(std::span(kept)).data(), DType::kFloat32, std::ssize(kept) / cols, cols, cols};
  }

  // `place` has been kept alive.
  Parameters matrix(const GgufPlace& place, int copy = 0, int copies = 1) {
    const StoredTensor& tensor = take(place.name + ".weight", {copies, place.stored_rows, place.in});
    if (gguf_type(tensor.dtype).format.quantized()) {
      const auto quantized = std::make_shared<const GgufMatrix>(tensor, place, copy);
      return {.weight = view_of(*quantized), .quantized = quantized};
    }
    TensorView view =
        tensor.view(tensor.shape).slice({copy * place.stored_rows, place.stored_rows}, {0, place.in});
    view.rows = std::ssize(place.rows);
    view.row_order = place.rows.data();
    if (place.runs.empty()) return {view};
    const int64_t size = place.in / std::ssize(place.runs);
    std::vector<float> values(view.rows * view.cols);
    for (int64_t run = 0; run < view.rows * std::ssize(place.runs); ++run) {
      view.slice({0, view.rows}, {place.runs[run % place.runs.size()] * size, size})
          .read_row(run / std::ssize(place.runs), &values[run * size], DType::kFloat32);
    }
    return {keep(std::move(values), place.in)};
  }

  Parameters table(const char* name, int64_t rows, int64_t cols) {
    return matrix(keep_alive(plain_place(name, rows, cols)));
  }

  void take_ends() {
    taken_.token_embedding = table("token_embd", spec_.vocab, spec_.hidden);
    taken_.tied_head = !has_("output");
    taken_.linears[{0, Module::kHead, 0}] =
        taken_.tied_head ? taken_.token_embedding : table("output", spec_.vocab, spec_.hidden);
    if (spec_.rope.rotary_dim == 0)
      taken_.position_embedding =
          keep(floats("position_embd.weight", {spec_.max_positions, spec_.hidden}), spec_.hidden);
    if (spec_.layer_input > 0)
      taken_.layer_input_table =
          table("per_layer_token_embd", spec_.vocab, shape_of(spec_, Module::kLayerInputs).out);
  }

  // The converter adds the offset that transformers adds at run time.
  void take_norm(const StoredNorm& norm) {
    const std::string name = gguf_norm_name(spec_, norm.layer, norm.site, has_);
    std::vector<float> weights = floats(name + ".weight", {norm.size});
    for (float& weight : weights) weight -= norm_spec(spec_, norm.site).offset;
    Parameters& own = taken_.norms[{norm.layer, norm.site}] = {keep(std::move(weights), norm.size)};
    if (spec_.norm == NormKind::kLayer) own.bias = keep(floats(name + ".bias", {norm.size}), norm.size);
  }

  static std::vector<float> rows_from(const std::vector<float>& stored, std::span<const int32_t> rows,
                                      int width = 1) {
    std::vector<float> values;
    for (const int64_t row : rows)
      values.insert(values.end(), &stored[row * width], &stored[row * width] + width);
    return values;
  }

  void take_module(int layer, Module module) {
    const GgufPlace& place = keep_alive(gguf_place(spec_, layer, module, has_));
    if (module == Module::kKvUp && !has_(place.name)) {
      taken_.linears[{layer, module, 0}] = {joined_kv_up(layer)};
      return;
    }
    const int copies = copies_of(spec_, module);
    for (int copy = 0; copy < copies; ++copy)
      taken_.linears[{layer, module, copy}] = matrix(place, copy, copies);
    if (!spec_.has_bias[static_cast<size_t>(module)]) return;
    taken_.linears[{layer, module, 0}].bias = keep(
        rows_from(floats(place.name + ".bias", {place.stored_rows}), place.rows), std::ssize(place.rows));
  }

  // Newer files have each head's keys, transposed, apart from its values.
  TensorView joined_kv_up(int layer) {
    const int latent = spec_.latent.kv_rank;
    const int plain = spec_.head_dim - spec_.rope.rotary_dim;
    const GgufPlace& keys = keep_alive(plain_place(in_gguf_layer(layer, "attn_k_b"), latent, plain));
    const GgufPlace& values =
        keep_alive(plain_place(in_gguf_layer(layer, "attn_v_b"), spec_.value_dim(), latent));
    const auto floats_of = [&](const GgufPlace& place, int head) {
      const Parameters own = matrix(place, head, spec_.heads);
      if (own.quantized) own.quantized->check();
      return own.weight.floats();
    };
    std::vector<float> joined;
    for (int head = 0; head < spec_.heads; ++head) {
      const std::vector<float> transposed = floats_of(keys, head);
      for (int i = 0; i < plain * latent; ++i) joined.push_back(transposed[i % latent * plain + i / latent]);
      std::ranges::copy(floats_of(values, head), std::back_inserter(joined));
    }
    return keep(std::move(joined), latent);
  }

  std::vector<float> convolution(int layer, const std::vector<float>& stored) const {
    const int queries_and_keys = 2 * spec_.delta.key_heads * spec_.delta.key_dim;
    std::vector<int32_t> rows(queries_and_keys);
    std::iota(rows.begin(), rows.end(), 0);
    for (const int32_t row : gguf_value_rows(spec_, layer, spec_.delta.value_dim, has_))
      rows.push_back(queries_and_keys + row);
    return rows_from(stored, rows, spec_.delta.taps);
  }

  std::vector<float> values_of(int layer, LayerTensor tensor) {
    Shape shape = shape_of(spec_, tensor);
    const auto stored = [&](std::string_view name) { return floats(in_gguf_layer(layer, name), shape); };
    std::vector<float> values;
    switch (tensor) {
      case LayerTensor::kChoiceBias:
        return stored("exp_probs_b.bias");
      case LayerTensor::kConvolution:
        return convolution(layer, stored("ssm_conv1d.weight"));
      case LayerTensor::kDecayBias:
        return rows_from(stored("ssm_dt.bias"), gguf_value_rows(spec_, layer, 1, has_));
      case LayerTensor::kDecayRates:
        values = rows_from(stored("ssm_a"), gguf_value_rows(spec_, layer, 1, has_));
        for (float& value : values) value = std::log(-value);
        return values;
      case LayerTensor::kDownBiases:
        return stored("ffn_down_exps.bias");
      case LayerTensor::kExpertScales:
        return stored("ffn_down_exps.scale");
      case LayerTensor::kLayerScale:
        return stored("layer_output_scale.weight");
      case LayerTensor::kRouterScale:
        return stored("ffn_gate_inp.scale");
      case LayerTensor::kSinks:
        return stored("attn_sinks.weight");
      case LayerTensor::kGateUpBiases:
        break;
    }
    shape.back() /= 2;
    const std::vector<float> gates = stored("ffn_gate_exps.bias");
    const std::vector<float> ups = stored("ffn_up_exps.bias");
    for (size_t i = 0; i < gates.size(); ++i) values.insert(values.end(), {gates[i], ups[i]});
    return values;
  }

  const ModelSpec& spec_;
  GgufTensors tensors_;
  HasGgufModule has_ = [this](const std::string& name) { return tensors_.has(name + ".weight"); };
  CheckpointTensors taken_;
};

}  // namespace

CheckpointTensors take_gguf_weights(std::span<const StoredTensor> stored, const ModelSpec& spec,
                                    WeightPart part) {
  return GgufLoader(stored, spec).load(part);
}

}  // namespace lorafleet::model
