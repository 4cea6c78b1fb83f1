// Takes from the files each tensor that the spec calls for. Whatever is left must be a known buffer.
#include "model/checkpoint.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>
#include <tuple>

#include "base/json.h"
#include "formats/weight_files.h"
#include "model/family.h"
#include "model/gguf/weights.h"
#include "model/layouts/fused_experts.h"
#include "model/layouts/paddle.h"
#include "model/quantization/claim.h"
#include "model/quantization/rounding.h"
#include "model/quantization/scheme.h"
#include "model/unclaimed.h"

namespace lorafleet::model {
namespace {

// Older versions of transformers saved these, and compute them afresh now.
bool is_leftover_buffer(std::string_view name) {
  constexpr std::array<std::string_view, 4> kEndings = {".rotary_emb.inv_freq", ".attn.bias",
                                                        ".attn.masked_bias", ".position_ids"};
  return std::ranges::any_of(kEndings, [&](std::string_view ending) { return name.ends_with(ending); });
}

// A model saved without its head has no body prefix, as GPT-2's own files show.
std::string full_name(const WeightNames& names, const std::string& stored) {
  const std::string body = body_path(names, "");
  const std::string name =
      stored.starts_with(kPaddleBody) ? stored.substr(kPaddleBody.size()) : unwrapped_path(stored);
  return known_path(
      names, stored_path(names, name.starts_with(body) || name.starts_with(kHeadName) ? name : body + name));
}

// Whether it belongs to the layers that guess further tokens, which transformers skips.
bool guesses_tokens(const ModelSpec& spec, const std::string& name) {
  const WeightNames& names = family_named(spec.family).names;
  return names.guesses_second_token && (name.starts_with(layer_path(names, spec.layer_count(), "")) ||
                                        name.starts_with(body_path(names, "mtp.")));
}

std::vector<std::vector<std::span<const std::byte>>> bytes_by_layer(const std::vector<StoredTensor>& stored,
                                                                    const ModelSpec& spec) {
  const WeightNames& names = family_named(spec.family).names;
  std::multimap<std::string, std::span<const std::byte>> by_name;
  for (const StoredTensor& tensor : stored) by_name.emplace(full_name(names, tensor.name), tensor.bytes);
  std::vector<std::vector<std::span<const std::byte>>> layers(spec.layer_count());
  for (int layer = 0; layer < spec.layer_count(); ++layer) {
    const std::string prefix = layer_path(names, layer, "");
    for (auto next = by_name.lower_bound(prefix); next != by_name.end() && next->first.starts_with(prefix);
         ++next)
      layers[layer].push_back(next->second);
  }
  return layers;
}

Unclaimed by_stored_name(const std::vector<StoredTensor>& stored, const ModelSpec& spec) {
  const WeightNames& names = family_named(spec.family).names;
  Unclaimed tensors;
  for (const StoredTensor& tensor : stored) {
    if (spec.multimodal && is_in_tower(tensor.name)) continue;
    const std::string name = full_name(names, tensor.name);
    if (!is_leftover_buffer(name) && !guesses_tokens(spec, name) && !is_unused_kv(spec, name))
      tensors.add(name, tensor);
  }
  return tensors;
}

// Null if the layer is stored as floats, whatever the config says of it.
std::unique_ptr<CheckedMatrix> take_quantized(Unclaimed& tensors, const ModelSpec& spec,
                                              const WeightNames& names, const StoredLinear& linear) {
  if (!is_stored_quantized(tensors, linear.path)) return nullptr;
  const Storage storage =
      spec.quantization.scheme ? spec.quantization.scheme->stored(linear.path) : Storage{};
  if (storage.packing == Packing::kNone || storage.packing == Packing::kGguf ||
      storage.packing == Packing::kMxBlocks) {
    throw InputError(
        fmt::format("{} is stored quantized, and config.json has no quantization_config that says how",
                    in_quotes(linear.path)));
  }
  if (storage.packing == Packing::kBytes && names.transposed && !linear.is_head()) {
    throw InputError(fmt::format("{} is stored in {}, which has no agreed layout for a {} model",
                                 in_quotes(linear.path), describe(storage), spec.family));
  }
  return claim_quantized(tensors, linear, storage);
}

TensorView present(const TensorView& view) {
  invariant(view.data != nullptr || view.quantized != nullptr, "the spec has the tensor that is asked for");
  return view;
}

TensorView checked_weight(const Parameters& parameters) {
  if (parameters.quantized) parameters.quantized->check();
  return present(parameters.weight);
}

}  // namespace

struct Checkpoint::State : CheckpointTensors {
  WeightFiles weights;
  TensorView classifier;
  std::vector<StoredTensor> towers;
  std::map<std::string, std::string>
      other_names;  // By the known ones, where a wrapper or an alias may make them differ.
  bool is_paddle = false;
  bool has_paddles_codes = false;

  void take_ends(Unclaimed& tensors, const ModelSpec& spec, const WeightNames& names) {
    const std::string embedding_name = body_path(names, names.token_embedding) + ".weight";
    const std::string head_name = std::string(kHeadName) + ".weight";
    const Shape shape = {spec.vocab, spec.hidden};
    TensorView& embedding = token_embedding.weight;
    TensorView head;
    if (is_stored_quantized(tensors, std::string(kHeadName))) {
      embedding = tensors.take(embedding_name, shape);  // take_linear takes such a head.
    } else if (!spec.tied_head || (tensors.has(embedding_name) && tensors.has(head_name))) {
      embedding = tensors.take(embedding_name, shape);
      // Paddle stores a head as [in, out], but a tied one as the embedding lies.
      head = is_paddle && !spec.tied_head ? tensors.take(head_name, {spec.hidden, spec.vocab}).transposed()
                                          : tensors.take(head_name, shape);
      tied_head = spec.tied_head && same_values(head, embedding);
    } else {
      embedding = tensors.take(tensors.has(head_name) ? head_name : embedding_name, shape);
      tied_head = true;
    }
    if (tied_head) head = embedding;
    if (head.data != nullptr) linears[{0, Module::kHead, 0}].weight = head;
    if (spec.rope.rotary_dim == 0) {
      position_embedding = tensors.take(body_path(names, names.position_embedding) + ".weight",
                                        {spec.max_positions, spec.hidden});
    }
  }

  void take_linear(Unclaimed& tensors, const ModelSpec& spec, const WeightNames& names,
                   const StoredLinear& linear) {
    const std::string name = linear.path + ".weight";
    const std::shared_ptr<const CheckedMatrix> quantized = take_quantized(tensors, spec, names, linear);
    // PaddleFormers 0.3 and later use transformers' names, and may store floats as [in, out] or [out, in].
    if (has_paddles_codes && !is_paddle && !quantized && linear.in == linear.out) {
      throw InputError(
          fmt::format("tensor {} may be [in, out] or [out, in]; quantize that layer too", in_quotes(name)));
    }
    const TensorView weight = quantized ? view_of(*quantized)
                              : names.transposed || is_paddle
                                  ? tensors.take(name, {linear.in, linear.out}).transposed()
                                  : tensors.take(name, {linear.out, linear.in});
    const bool has_bias = spec.has_bias[static_cast<size_t>(linear.parts.front().module)];
    const TensorView bias = has_bias ? tensors.take(linear.path + ".bias", {linear.out}) : TensorView{};
    if (quantized && !has_bias) drop_zero_bias(tensors, linear);
    for (const auto& [module, out] : linear.parts) {
      linears[{linear.layer, module, linear.expert}] = {weight.slice(out, {0, linear.in}),
                                                        has_bias ? bias.slice({0, 1}, out) : bias, quantized};
    }
  }

  void round(const ModelSpec& spec, const StoredLinear& linear) {
    for (const StoredLinear::Part& part : linear.parts) {
      const WeightFormat format = spec.quantization.format_of(linear.layer, part.module);
      Parameters& own = linears.at({linear.layer, part.module, linear.expert});
      if (!format.quantized()) continue;
      own.quantized = std::make_shared<RoundedMatrix>(format, own.weight, linear.path);
      own.weight = view_of(*own.quantized);
    }
  }

  // All but its norms, and the linear layers that have tensors of their own.
  void take_layer(Unclaimed& tensors, const ModelSpec& spec, int layer) {
    for (const LayerTensor tensor : tensors_of(spec, layer))
      layer_tensors[{layer, tensor}] = tensors.take(tensor_path(spec, layer, tensor), shape_of(spec, tensor));
    if (!spec.layers[layer].has_experts()) return;
    for (ExpertWeight& own : take_fused_experts(tensors, spec, layer))
      linears[{layer, own.module, own.expert}] = {.weight = own.weight,
                                                  .quantized = std::move(own.quantized)};
  }

  void take_norms(Unclaimed& tensors, const ModelSpec& spec, WeightPart part) {
    for (const auto& [path, layer, site, size] : stored_norms(spec)) {
      if (!is_in(part, path)) continue;
      Parameters& norm = norms[{layer, site}];
      norm.weight = tensors.take(path + ".weight", {size});
      if (spec.norm == NormKind::kLayer) norm.bias = tensors.take(path + ".bias", {size});
    }
  }

  void take_safetensors(const ModelSpec& spec, WeightPart part) {
    const WeightNames& names = family_named(spec.family).names;
    is_paddle =
        spec.family == "ernie4_5" && std::ranges::any_of(weights.tensors, [](const StoredTensor& tensor) {
          return tensor.name.starts_with(kPaddleBody);
        });
    for (StoredTensor& tensor : weights.tensors) {
      if (is_paddle && tensor.dtype == "U16")
        tensor.dtype = "BF16";  // Paddle saves through NumPy, which has no such type.
      has_paddles_codes |= tensor.name.ends_with(".quant_weight");
    }
    Unclaimed tensors = by_stored_name(weights.tensors, spec);
    take_ends(tensors, spec, names);
    if (spec.layer_input > 0) {
      layer_input_table.weight = tensors.take(body_path(names, kLayerInputTableName) + ".weight",
                                              {spec.vocab, shape_of(spec, Module::kLayerInputs).out});
    }
    for (int layer = 0; layer < spec.layer_count() && part == WeightPart::kAll; ++layer)
      take_layer(tensors, spec, layer);
    for (const StoredLinear& linear :
         is_paddle ? fused_as_in_paddle(stored_linears(spec)) : stored_linears(spec)) {
      if (is_in(part, linear.path) &&
          !linears.contains({linear.layer, linear.parts.front().module, linear.expert}))
        take_linear(tensors, spec, names, linear);
    }
    take_norms(tensors, spec, part);
    if (const std::string head = body_path(names, "score.weight");
        spec.task.kind == TaskKind::kClassify && (part == WeightPart::kAll || tensors.has(head)))
      classifier = tensors.take(head, {std::ssize(spec.task.labels), spec.hidden});
    if (spec.quantization.scheme) tensors.drop_if(quantizes_activations);
    tensors.refuse_the_rest();
    std::ranges::copy_if(weights.tensors, std::back_inserter(towers), is_in_tower, &StoredTensor::name);
    for (const StoredTensor& tensor : weights.tensors) {
      if (spec.multimodal || !names.aliases.empty()) other_names[full_name(names, tensor.name)] = tensor.name;
    }
    layer_bytes = bytes_by_layer(weights.tensors, spec);
  }
};

Checkpoint::Checkpoint(const std::filesystem::path& folder, const ModelSpec& spec, WeightPart part)
    : state_(std::make_unique<State>()) {
  state_->weights = map_weight_files(folder, part);
  within(folder.string(), [&] {
    if (state_->weights.are_gguf) {
      static_cast<CheckpointTensors&>(*state_) = take_gguf_weights(state_->weights.tensors, spec, part);
    } else {
      state_->take_safetensors(spec, part);
    }
    for (const StoredLinear& linear :
         spec.quantization.at_load ? stored_linears(spec) : std::vector<StoredLinear>()) {
      if (is_in(part, linear.path)) state_->round(spec, linear);
    }
  });
  release_pages();
}

Checkpoint::~Checkpoint() = default;

TensorView Checkpoint::weight(int layer, Module module, int expert) const {
  return checked_weight(state_->linears.at({layer, module, expert}));
}

TensorView Checkpoint::tensor(int layer, LayerTensor tensor) const {
  return state_->layer_tensors.at({layer, tensor});
}

TensorView Checkpoint::bias(int layer, Module module) const {
  return present(state_->linears.at({layer, module, 0}).bias);
}

TensorView Checkpoint::norm_weight(int layer, NormSite site) const {
  return state_->norms.at({layer, site}).weight;
}

TensorView Checkpoint::norm_bias(int layer, NormSite site) const {
  return present(state_->norms.at({layer, site}).bias);
}

TensorView Checkpoint::token_embedding() const { return checked_weight(state_->token_embedding); }

TensorView Checkpoint::position_embedding() const { return present(state_->position_embedding); }

TensorView Checkpoint::layer_input_table() const { return checked_weight(state_->layer_input_table); }

std::string Checkpoint::stored_name(const std::string& name) const {
  const auto found = state_->other_names.find(name);
  return found != state_->other_names.end() ? found->second : name;
}

std::span<const StoredTensor> Checkpoint::tower_tensors() const { return state_->towers; }

TensorView Checkpoint::classifier() const { return present(state_->classifier); }

bool Checkpoint::tied_head() const { return state_->tied_head; }

void Checkpoint::release_pages() const {
  for (const MappedFile& file : state_->weights.files) file.release_pages();
}

void Checkpoint::release_pages(int layer) const {
  for (const auto bytes : state_->layer_bytes.at(layer)) lorafleet::release_pages(bytes);
}

void Checkpoint::read_ahead(int layer) const {
  for (const auto bytes : state_->layer_bytes.at(layer)) lorafleet::read_ahead(bytes);
}

}  // namespace lorafleet::model
