// Takes each tensor's slice from model/sharding.h.
#include "adapter/lower/slice.h"

#include <deque>

#include "adapter/lower/extras.h"

namespace lorafleet::model {
namespace {

struct SliceStorage {
  std::shared_ptr<const void> whole;
  std::deque<std::vector<float>> rows;
};

void cut_rows(TensorView& view, Range rows) { view = view.slice(rows, {0, view.cols}); }
void cut_cols(TensorView& view, Range cols) { view = view.slice({0, view.rows}, cols); }

// The rows that are kept need not be neighbours, so they are copied.
void cut_tokens(TokenRows& rows, Range own, SliceStorage& storage) {
  if (rows.tokens.empty()) return;
  const int64_t cols = rows.rows.cols;
  std::vector<float>& values = storage.rows.emplace_back();
  std::vector<int> tokens;
  for (int row = 0; row < std::ssize(rows.tokens); ++row) {
    const int64_t token = rows.tokens[row] - own.begin;
    if (token < 0 || token >= own.size) continue;
    tokens.push_back(static_cast<int>(token));
    values.resize(values.size() + cols);
    rows.rows.read_row(row, &values[values.size() - cols], DType::kFloat32);
  }
  rows.rows = {reinterpret_cast<const std::byte*>(values.data()), DType::kFloat32, std::ssize(tokens), cols,
               cols};
  rows.tokens = std::move(tokens);
}

}  // namespace

std::vector<bool> folded_targets(const ModelSpec& spec, const Adapter& adapter) {
  std::vector<bool> replaced(static_cast<size_t>(spec.layer_count()) * kSitesPerLayer);
  for (const ModuleChange& change : adapter.modules)
    replaced[site_of(change.layer, change.module)] = change.weight.has_value();
  std::vector<bool> folded;
  folded.reserve(adapter.targets.size());
  for (const LoraTarget& target : adapter.targets)
    folded.push_back(!is_expert(target.module) && replaced[site_of(target.layer, target.module)]);
  return folded;
}

Adapter slice_adapter(const ModelSpec& spec, const Adapter& adapter, TpRank tp_rank) {
  Adapter own = adapter;
  if (tp_rank.count == 1) return own;
  const auto storage = std::make_shared<SliceStorage>(SliceStorage{adapter.storage});
  own.storage = storage;
  const Range tokens = vocab_slice(spec.vocab, adapter.vocab > 0 ? adapter.vocab : spec.vocab, tp_rank);
  const auto weight_slice = [&](Module module) {
    return module == Module::kHead ? Slice{tokens, {0, spec.hidden}} : slice_of(spec, module, tp_rank);
  };

  const std::vector<bool> folded = folded_targets(spec, adapter);
  for (size_t i = 0; i < own.targets.size(); ++i) {
    const Module module = own.targets[i].module;
    const Slice slice =
        folded[i] ? weight_slice(module) : lora_slice_of(spec, module, tp_rank, own.targets[i].expert);
    cut_cols(own.matrices[i].a, slice.in);
    cut_rows(own.matrices[i].b, slice.out);
  }
  for (ModuleChange& change : own.modules) {
    const Slice slice = weight_slice(change.module);
    if (change.weight) change.weight = change.weight->slice(slice.out, slice.in);
    cut_tokens(change.rows, tokens, *storage);
    // A bias is added once.
    if (is_row_parallel(change.module) && !tp_rank.leads()) change.bias = change.lora_bias = std::nullopt;
    for (std::optional<TensorView>* vector : {&change.bias, &change.lora_bias, &change.magnitude}) {
      if (*vector) cut_cols(**vector, slice.out);
    }
  }
  for (NormChange& change : own.norms) {
    if (change.weight) cut_cols(*change.weight, slice_of(spec, change.site, tp_rank));
  }
  if (own.tokens.table) cut_rows(*own.tokens.table, tokens);
  cut_tokens(own.tokens.rows, tokens, *storage);
  if (own.tokens.lora) cut_cols(own.tokens.lora->a, tokens);
  return own;
}

}  // namespace lorafleet::model
