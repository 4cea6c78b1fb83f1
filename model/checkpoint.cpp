// Takes from the files each tensor that the spec calls for. Whatever is left must be a known buffer.
#include "model/checkpoint.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>

#include "model/family.h"
#include "model/formats/json.h"
#include "model/formats/weight_files.h"

namespace lorafleet::model {
namespace {

// Older versions of transformers saved these, and compute them afresh now.
bool is_leftover_buffer(std::string_view name) {
  constexpr std::array<std::string_view, 4> kEndings = {".rotary_emb.inv_freq", ".attn.bias",
                                                        ".attn.masked_bias", ".position_ids"};
  return std::ranges::any_of(kEndings, [&](std::string_view ending) { return name.ends_with(ending); });
}

// The tensors that nothing has taken yet.
class Unclaimed {
 public:
  // A model saved without its head has no body prefix, as GPT-2's own files show.
  Unclaimed(const std::vector<StoredTensor>& tensors, const WeightNames& names) {
    const std::string body = body_path(names, "");
    for (const StoredTensor& tensor : tensors) {
      const bool is_whole = tensor.name.starts_with(body) || tensor.name.starts_with(kHeadName);
      const std::string name = is_whole ? tensor.name : body + tensor.name;
      if (!is_leftover_buffer(name) && !tensors_.emplace(name, &tensor).second) {
        throw InputError(fmt::format("tensor {} is stored twice", in_quotes(name)));
      }
    }
  }

  bool has(const std::string& name) const { return tensors_.contains(name); }

  TensorView take(const std::string& name, const Shape& shape) {
    const auto node = tensors_.extract(name);
    if (node.empty()) throw InputError(fmt::format("tensor {} is missing", in_quotes(name)));
    return node.mapped()->view(shape);
  }

  void refuse_the_rest() const {
    if (tensors_.empty()) return;
    throw InputError(
        fmt::format("tensor {} has no place in the model that config.json describes{}",
                    in_quotes(tensors_.begin()->second->name),
                    tensors_.size() > 1 ? fmt::format(", nor have {} others", tensors_.size() - 1) : ""));
  }

 private:
  std::map<std::string, const StoredTensor*> tensors_;
};

struct Parameters {
  TensorView weight;
  TensorView bias;
};

TensorView present(const TensorView& view) {
  invariant(view.data != nullptr, "the spec has the tensor that is asked for");
  return view;
}

}  // namespace

struct Checkpoint::State {
  WeightFiles weights;
  std::map<std::pair<int, Module>, Parameters> linears;
  std::map<std::pair<int, NormSite>, Parameters> norms;
  TensorView token_embedding;
  TensorView position_embedding;
  bool tied_head = false;

  void take_ends(Unclaimed& tensors, const ModelSpec& spec, const WeightNames& names) {
    const std::string embedding_name = body_path(names, names.token_embedding) + ".weight";
    const std::string head_name = std::string(kHeadName) + ".weight";
    const Shape shape = {spec.vocab, spec.hidden};
    TensorView& head = linears[{0, Module::kHead}].weight;
    if (!spec.tied_head || (tensors.has(embedding_name) && tensors.has(head_name))) {
      token_embedding = tensors.take(embedding_name, shape);
      head = tensors.take(head_name, shape);
      tied_head = spec.tied_head && same_values(head, token_embedding);
    } else {
      token_embedding = tensors.take(tensors.has(head_name) ? head_name : embedding_name, shape);
      tied_head = true;
    }
    if (tied_head) head = token_embedding;
    if (spec.rope.rotary_dim == 0) {
      position_embedding = tensors.take(body_path(names, names.position_embedding) + ".weight",
                                        {spec.max_positions, spec.hidden});
    }
  }

  void take_linear(Unclaimed& tensors, const ModelSpec& spec, const WeightNames& names,
                   const StoredLinear& linear) {
    const std::string name = linear.path + ".weight";
    const TensorView weight = names.transposed ? tensors.take(name, {linear.in, linear.out}).transposed()
                                               : tensors.take(name, {linear.out, linear.in});
    const bool has_bias = spec.has_bias[static_cast<size_t>(linear.parts.front().module)];
    const TensorView bias = has_bias ? tensors.take(linear.path + ".bias", {linear.out}) : TensorView{};
    for (const auto& [module, out] : linear.parts) {
      linears[{linear.layer, module}] = {weight.slice(out, {0, linear.in}),
                                         has_bias ? bias.slice({0, 1}, out) : bias};
    }
  }

  void take_norms(Unclaimed& tensors, const ModelSpec& spec) {
    for (const auto& [path, layer, site, size] : stored_norms(spec)) {
      Parameters& norm = norms[{layer, site}];
      norm.weight = tensors.take(path + ".weight", {size});
      if (spec.norm == NormKind::kLayer) norm.bias = tensors.take(path + ".bias", {size});
    }
  }
};

Checkpoint::Checkpoint(const std::filesystem::path& folder, const ModelSpec& spec)
    : state_(std::make_unique<State>()) {
  state_->weights = map_weight_files(folder);
  within(folder.string(), [&] {
    const WeightNames& names = *family_named(spec.family).names;
    Unclaimed tensors(state_->weights.tensors, names);
    state_->take_ends(tensors, spec, names);
    for (const StoredLinear& linear : stored_linears(spec)) {
      if (!linear.is_head()) state_->take_linear(tensors, spec, names, linear);
    }
    state_->take_norms(tensors, spec);
    tensors.refuse_the_rest();
  });
  release_pages();
}

Checkpoint::~Checkpoint() = default;

TensorView Checkpoint::weight(int layer, Module module) const {
  return state_->linears.at({layer, module}).weight;
}

TensorView Checkpoint::bias(int layer, Module module) const {
  return present(state_->linears.at({layer, module}).bias);
}

TensorView Checkpoint::norm_weight(int layer, NormSite site) const {
  return state_->norms.at({layer, site}).weight;
}

TensorView Checkpoint::norm_bias(int layer, NormSite site) const {
  return present(state_->norms.at({layer, site}).bias);
}

TensorView Checkpoint::token_embedding() const { return state_->token_embedding; }

TensorView Checkpoint::position_embedding() const { return present(state_->position_embedding); }

bool Checkpoint::tied_head() const { return state_->tied_head; }

void Checkpoint::release_pages() const {
  for (const MappedFile& file : state_->weights.files) file.release_pages();
}

}  // namespace lorafleet::model
