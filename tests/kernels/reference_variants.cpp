// Forms each changed matrix whole.
#include "tests/kernels/reference_variants.h"

#include <algorithm>
#include <cmath>

namespace lorafleet::kernels {
namespace {

Grid table_of(const TensorView& view) { return {view.floats(), static_cast<int>(view.cols)}; }

void replace(Grid& table, const std::optional<TensorView>& whole, const model::TokenRows& some = {}) {
  if (whole) table = table_of(*whole);
  if (some.tokens.empty()) return;
  const Grid rows = table_of(some.rows);
  for (int row = 0; row < rows.rows; ++row)
    std::copy_n(rows.row(row), rows.cols, table.row(some.tokens[row]));
}

// Gives each line of `count` values, `step` apart, its magnitude as its norm.
void set_norms(Grid& table, const Grid& magnitudes, int line_step, int count, int step) {
  for (int line = 0; line < magnitudes.cols; ++line) {
    double* values = table.row(0) + line * line_step;
    double squares = 0;
    for (int i = 0; i < count; ++i) squares += values[i * step] * values[i * step];
    for (int i = 0; i < count; ++i) values[i * step] *= magnitudes.values[line] / std::sqrt(squares);
  }
}

}  // namespace

void add_product(Grid& table, double factor, const Grid& left, const Grid& right) {
  for (int row = 0; row < table.rows; ++row) {
    for (int i = 0; i < left.cols; ++i) {
      for (int col = 0; col < table.cols; ++col)
        table.row(row)[col] += factor * left.row(row)[i] * right.row(i)[col];
    }
  }
}

void adapt(ModuleWeights& weights, const model::Adapter& adapter, double strength, int layer,
           model::Module module) {
  const auto is_here = [&](const auto& item) { return item.layer == layer && item.module == module; };
  const auto found = std::ranges::find_if(adapter.modules, is_here);
  const model::ModuleChange change = found == adapter.modules.end() ? model::ModuleChange{} : *found;
  Grid& weight = weights.weight;
  replace(weight, change.weight, change.rows);
  replace(weights.bias, change.bias);
  weights.bias.values.resize(weight.rows);
  weights.bias.cols = weight.rows;
  for (size_t i = 0; i < adapter.targets.size(); ++i) {
    if (!is_here(adapter.targets[i])) continue;
    const double factor = strength * adapter.targets[i].scale;
    add_product(weight, factor, table_of(adapter.matrices[i].b), table_of(adapter.matrices[i].a));
    if (!change.lora_bias) continue;
    const Grid lora_bias = table_of(*change.lora_bias);
    for (int out = 0; out < weight.rows; ++out) weights.bias.values[out] += factor * lora_bias.values[out];
  }
  if (change.magnitude) set_norms(weight, table_of(*change.magnitude), weight.cols, weight.cols, 1);
}

void adapt(NormWeights& weights, const model::Adapter& adapter, int layer, model::NormSite site) {
  for (const model::NormChange& change : adapter.norms) {
    if (change.layer != layer || change.site != site) continue;
    replace(weights.weight, change.weight);
    replace(weights.bias, change.bias);
  }
}

void adapt(Grid& embedding, const model::EmbeddingChange& change, double strength) {
  replace(embedding, change.table, change.rows);
  if (change.lora) {
    add_product(embedding, strength * change.scale, table_of(change.lora->a.transposed()),
                table_of(change.lora->b.transposed()));
  }
  if (change.magnitude) set_norms(embedding, table_of(*change.magnitude), 1, embedding.rows, embedding.cols);
}

}  // namespace lorafleet::kernels
