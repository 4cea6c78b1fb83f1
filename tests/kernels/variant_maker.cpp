// Fills an Adapter, module by module.
#include "tests/kernels/variant_maker.h"

#include <algorithm>
#include <cmath>
#include <deque>

#include "model/family.h"
#include "tests/kernels/table.h"

namespace lorafleet::kernels {
namespace {

using model::Module;
using model::NormSite;

class Maker {
 public:
  Maker(const model::ModelSpec& spec, DType dtype, Variant variant, uint64_t seed)
      : spec_(spec),
        dtype_(dtype),
        variant_(variant),
        seed_(seed << 32 | static_cast<uint64_t>(variant) << 16) {
    adapter_.storage = storage_;
    adapter_.vocab = spec.vocab;
    if (variant == Variant::kGrown) adapter_.vocab += kExtraVocab;
    if (variant == Variant::kGrownLora) adapter_.vocab += 1;
    if (variant == Variant::kShrunk) adapter_.vocab -= 100;
  }

  model::Adapter make() {
    for (int layer = 0; layer < spec_.layer_count(); ++layer) {
      std::vector<model::Linear> linears = linears_of(spec_, layer);
      if (layer == 0) linears.push_back(model::Linear::kHead);
      for (const model::Linear linear : linears) {
        for (const Module module : modules_of(spec_, linear)) {
          if (!is_expert(module)) add_module(layer, module);
        }
      }
      if (variant_ == Variant::kNorms) add_norms(layer);
    }
    sort_by_place();
    adapter_.tokens = embedding(adapter_.vocab);
    if (variant_ == Variant::kGrown) adapter_.tokens.table = adapter_.modules.front().weight;
    if (spec_.rope.rotary_dim == 0) adapter_.positions = embedding(spec_.max_positions);
    return adapter_;
  }

 private:
  // An Adapter's lists follow the order of Module, which is not that of a layer with latents or experts.
  void sort_by_place() {
    std::ranges::sort(adapter_.modules, {},
                      [](const auto& change) { return std::pair(change.layer, change.module); });
    std::ranges::sort(loras_, {}, [](const auto& lora) { return lora.first.place(); });
    for (const auto& [target, matrices] : loras_) {
      adapter_.targets.push_back(target);
      adapter_.matrices.push_back(matrices);
    }
  }

  TensorView draw(int rows, int cols, double mean, double deviation) {
    const auto& values =
        storage_->emplace_back(random_table(rows, cols, mean, deviation, dtype_, ++seed_).floats());
    return {reinterpret_cast<const std::byte*>(values.data()), DType::kFloat32, rows, cols, cols};
  }

  // Stored transposed, as GPT-2's are.
  TensorView matrix(int rows, int cols) { return draw(cols, rows, 0, 1 / std::sqrt(cols)).transposed(); }

  // Out of order, and with the first and the last.
  model::TokenRows token_rows() {
    model::TokenRows rows;
    for (int token = spec_.vocab - 1; token > 0; token -= 3) rows.tokens.push_back(token);
    rows.tokens.push_back(0);
    rows.rows = matrix(static_cast<int>(rows.tokens.size()), spec_.hidden);
    return rows;
  }

  void add_module(int layer, Module module) {
    const bool head = module == Module::kHead;
    const int in = shape_of(spec_, module).in;
    const int out = head ? adapter_.vocab : shape_of(spec_, module).out;
    const int turn = layer + place_of(module);
    model::ModuleChange change{layer, module};
    bool lora = false;
    if (variant_ == Variant::kLoraBias) {
      if (module == Module::kKey) return;
      lora = true;
      change.lora_bias = draw(1, out, 0, 0.3);
    } else if (variant_ == Variant::kDora) {
      lora = true;
      change.magnitude = draw(1, out, 0.8, 0.2);
      if (spec_.has_bias[static_cast<int>(module)]) change.bias = draw(1, out, 0, 0.5);
    } else if (variant_ == Variant::kWeights) {
      if (turn % 4 == 0 || module == Module::kKvUp) return;
      lora = turn % 4 > 1;
      change.weight = matrix(out, in);
      if (turn % 4 == 3) change.magnitude = draw(1, out, 0.8, 0.2);
      if (head) change.rows = token_rows();
    } else if (head && variant_ == Variant::kTokenRows) {
      lora = true;
      change.rows = token_rows();
      change.magnitude = draw(1, out, 0.8, 0.2);
    } else if (head && adapter_.vocab != spec_.vocab) {
      lora = variant_ == Variant::kGrownLora;
      change.weight = matrix(out, in);
    } else {
      return;
    }
    adapter_.modules.push_back(change);
    if (!lora) return;
    loras_.push_back({{layer, module, 5, 1.5F}, {matrix(5, in), draw(out, 5, 0, 0.15)}});
  }

  // The second layer keeps some of the base's vectors.
  void add_norms(int layer) {
    for (const NormSite site :
         {NormSite::kAttention, NormSite::kMlp, NormSite::kFinal, NormSite::kQuery, NormSite::kKey}) {
      const bool of_heads = site == NormSite::kQuery || site == NormSite::kKey;
      const auto size = static_cast<int>(norm_spec(spec_, site).size);
      if (size == 0) continue;
      if (layer > 0 && (site == NormSite::kFinal || site == NormSite::kQuery)) continue;
      model::NormChange& change = adapter_.norms.emplace_back(model::NormChange{layer, site});
      const bool has_bias = !of_heads && spec_.norm == model::NormKind::kLayer;
      if (!has_bias || layer == 0 || site == NormSite::kMlp) change.weight = draw(1, size, 0.9, 0.25);
      if (has_bias && (layer == 0 || site != NormSite::kMlp)) change.bias = draw(1, size, 0, 0.25);
    }
  }

  model::EmbeddingChange embedding(int entries) {
    model::EmbeddingChange change;
    const bool of_tokens = entries == adapter_.vocab;
    if (variant_ == Variant::kWeights || (of_tokens && adapter_.vocab != spec_.vocab))
      change.table = matrix(entries, spec_.hidden);
    if (of_tokens && (variant_ == Variant::kTokenRows || variant_ == Variant::kWeights))
      change.rows = token_rows();
    if (variant_ == Variant::kEmbeddingLora || variant_ == Variant::kDora ||
        variant_ == Variant::kGrownLora) {
      change.lora = {draw(11, entries, 0, 1 / std::sqrt(spec_.hidden)), draw(spec_.hidden, 11, 0, 0.125)};
      change.scale = 1.75F;
    }
    if (variant_ == Variant::kDora) {
      const double norm = std::sqrt(static_cast<double>(entries) / spec_.hidden);
      change.magnitude = draw(1, spec_.hidden, norm, norm / 4);
    }
    return change;
  }

  const model::ModelSpec& spec_;
  DType dtype_;
  Variant variant_;
  uint64_t seed_;
  std::shared_ptr<std::deque<std::vector<float>>> storage_ =
      std::make_shared<std::deque<std::vector<float>>>();
  std::vector<std::pair<model::LoraTarget, model::LoraMatrices>> loras_;
  model::Adapter adapter_;
};

}  // namespace

model::Adapter make_variant(const model::ModelSpec& spec, DType dtype, Variant variant, uint64_t seed) {
  return Maker(spec, dtype, variant, seed).make();
}

}  // namespace lorafleet::kernels
