// Computes each operation from its definition in kernels/operations.h.
#include "tests/kernels/reference.h"

#include <algorithm>
#include <cmath>

#include "tests/kernels/reference_math.h"

namespace lorafleet::kernels {

using model::Linear;
using model::NormSite;

// Both tables follow model::kLinears.
namespace {

// What a linear layer reads, and what it writes.
std::pair<Buffer, Buffer> buffers_of(Linear linear) {
  using enum Buffer;
  static const std::map<Linear, std::pair<Buffer, Buffer>> buffers = {
      {Linear::kQkv, {kHidden, kQueries}},
      {Linear::kOutput, {kAttended, kHidden}},
      {Linear::kGateUp, {kHidden, kActivated}},
      {Linear::kDown, {kActivated, kHidden}},
      {Linear::kHead, {kSelected, kLogits}},
      {Linear::kLatents, {kHidden, kQueryLatent}},
      {Linear::kQuery, {kQueryLatent, kQueries}},
      {Linear::kKvUp, {kQueries, kAttended}},
      {Linear::kRouter, {kHidden, kNone}},
      {Linear::kSharedGateUp, {kHidden, kSharedActivated}},
      {Linear::kSharedDown, {kSharedActivated, kShared}},
      {Linear::kExpertGateUp, {kHidden, kNone}},
      {Linear::kExpertDown, {kHidden, kHidden}},
  };
  return buffers.at(linear);
}

}  // namespace

Buffer input_of(Linear linear) { return buffers_of(linear).first; }

Buffer input_of(const model::ModelSpec& spec, Linear linear) {
  return linear == Linear::kQuery && spec.latent.query_rank == 0 ? Buffer::kHidden : input_of(linear);
}

Buffer output_of(Linear linear) { return buffers_of(linear).second; }

void Reference::add_adapter(const ResidentAdapter* adapter, std::vector<LoraWeights> weights) {
  adapters_[adapter] = std::move(weights);
  variants_.erase(adapter);
}

void Reference::add_variant(const ResidentAdapter* adapter, model::Adapter variant) {
  adapters_[adapter] = {};
  variants_[adapter] = std::move(variant);
}

template <class Visit>
void Reference::for_each_variant(std::span<const WeightedAdapter> adapters, const Visit& visit) const {
  for (const auto& [adapter, strength] : adapters) {
    if (const auto found = variants_.find(adapter); found != variants_.end()) visit(found->second, strength);
  }
}

int Reference::vocab_of(std::span<const WeightedAdapter> adapters) const {
  int vocab = spec_.vocab;
  for_each_variant(adapters, [&](const model::Adapter& variant, double) { vocab = variant.vocab; });
  return vocab;
}

NormWeights Reference::norm_of(int row, NormWeights base, int layer, NormSite site) const {
  for (const Segment& segment : batch_.segments) {
    if (row < segment.first_row || row >= segment.first_row + segment.rows) continue;
    for_each_variant(segment.adapters,
                     [&](const model::Adapter& variant, double) { adapt(base, variant, layer, site); });
  }
  return base;
}

void Reference::begin_step(const Batch& batch) {
  batch_ = batch;
  for (const SlotOpening& opening : batch.openings) slots_[opening.slot] = opening;
  places_.clear();
  for (const Run& run : batch.runs) {
    for (int i = 0; i < run.rows; ++i) places_.push_back({run.slot, run.position + i});
  }
}

void Reference::embed(const Grid& tokens, const Grid& positions, const NormWeights& norm) {
  Grid residual(batch_.rows, spec_.hidden);
  for (const Segment& segment : batch_.segments) {
    Grid own_tokens = tokens;
    Grid own_positions = positions;
    for_each_variant(segment.adapters, [&](const model::Adapter& variant, double strength) {
      adapt(own_tokens, variant.tokens, strength);
      adapt(own_positions, variant.positions, strength);
    });
    for (int row = segment.first_row; row < segment.first_row + segment.rows; ++row) {
      const auto [slot, position] = places_[row];
      const double* token = own_tokens.row(slots_.at(slot).tokens.at(position));
      for (int col = 0; col < spec_.hidden; ++col) {
        residual.row(row)[col] = token[col] + (positions.rows > 0 ? own_positions.row(position)[col] : 0);
      }
    }
  }
  buffers_[Buffer::kHidden] = normalized(residual, norm, 0, NormSite::kAttention);
  buffers_[Buffer::kResidual] = std::move(residual);
}

void Reference::linear(int layer, Linear linear, const LinearWeights& weights) {
  Grid y = project(layer, linear, weights);
  if (linear == Linear::kQkv) return store_kv(layer, weights, std::move(y));
  if (linear == Linear::kLatents) return store_latents(layer, weights, std::move(y));
  if (linear == Linear::kOutput || linear == Linear::kDown)
    return add_and_norm(layer, linear, y, weights.norm);
  if (linear == Linear::kRouter) {
    routings_.clear();
    for (int row = 0; row < y.rows; ++row)
      routings_.push_back(route(spec_.experts, {y.row(row), y.row(row + 1)}, weights.choice_bias));
    return;
  }
  if (linear == Linear::kGateUp || linear == Linear::kSharedGateUp) y = activated(y);
  buffers_[output_of(linear)] = std::move(y);
}

void Reference::add_and_norm(int layer, Linear linear, const Grid& y, const NormWeights& norm) {
  Grid& residual = buffers_.at(Buffer::kResidual);
  for (size_t i = 0; i < y.values.size(); ++i) residual.values.at(i) += y.values[i];
  buffers_[Buffer::kHidden] = linear == Linear::kOutput ? normalized(residual, norm, layer, NormSite::kMlp)
                              : layer + 1 < spec_.layer_count()
                                  ? normalized(residual, norm, layer + 1, NormSite::kAttention)
                                  : normalized(residual, norm, 0, NormSite::kFinal);
}

ModuleWeights Reference::merged(const Grid& base, const Segment& segment,
                                std::tuple<int, model::Module, int> place) const {
  ModuleWeights weights = {base, Grid(1, base.rows)};
  for_each_variant(segment.adapters, [&](const model::Adapter& variant, double strength) {
    adapt(weights, variant, strength, std::get<0>(place), std::get<1>(place));
  });
  for (const auto& [adapter, strength] : segment.adapters) {
    for (const auto& [target, a, b] : adapters_.at(adapter)) {
      if (std::tuple(target.layer, target.module, target.expert) == place)
        add_product(weights.weight, double{strength} * target.scale, b, a);
    }
  }
  return weights;
}

Grid Reference::project(int layer, Linear linear, const LinearWeights& weights) {
  const Grid& in = buffers_.at(input_of(spec_, linear));
  int cols = linear == Linear::kHead ? max_extra_vocab_ : 0;
  for (const Grid& part : weights.parts) cols += part.rows;
  Grid y(in.rows, cols);
  int first_col = 0;
  for (size_t index = 0; index < weights.parts.size(); ++index) {
    const Grid& part = weights.parts[index];
    const model::Module module = model::modules_of(spec_, linear)[index];
    ModuleWeights base = {part, Grid(1, part.rows)};
    if (weights.bias.rows > 0) std::copy_n(weights.bias.row(0) + first_col, part.rows, base.bias.row(0));
    for (const Segment& segment : linear == Linear::kHead ? batch_.logit_segments : batch_.segments) {
      std::optional<ModuleWeights> adapted;
      for_each_variant(segment.adapters, [&](const model::Adapter& variant, double strength) {
        adapt(adapted ? *adapted : adapted.emplace(base), variant, strength, layer, module);
      });
      const auto& [weight, bias] = adapted ? *adapted : base;
      for (int row = segment.first_row; row < segment.first_row + segment.rows; ++row) {
        for (int out = 0; out < weight.rows; ++out)
          y.row(row)[first_col + out] = dot(in.row(row), weight.row(out), in.cols) + bias.values[out];
      }
    }
    add_adapters(layer, module, in, first_col, y);
    first_col += part.rows;
  }
  return y;
}

void Reference::add_adapters(int layer, model::Module module, const Grid& in, int first_col, Grid& y) const {
  for (const Segment& segment : module == model::Module::kHead ? batch_.logit_segments : batch_.segments) {
    for (const auto& [adapter, strength] : segment.adapters) {
      for (const auto& [target, a, b] : adapters_.at(adapter)) {
        if (target.layer != layer || target.module != module) continue;
        std::vector<double> shrunk(a.rows);
        for (int row = segment.first_row; row < segment.first_row + segment.rows; ++row) {
          for (int i = 0; i < a.rows; ++i)
            shrunk[i] = dot(a.row(i), in.row(row), in.cols) * strength * target.scale;
          for (int out = 0; out < b.rows; ++out)
            y.row(row)[first_col + out] += dot(b.row(out), shrunk.data(), b.cols);
        }
      }
    }
  }
}

void Reference::store_kv(int layer, const LinearWeights& weights, Grid y) {
  Grid queries(y.rows, spec_.heads * spec_.head_dim);
  for (int row = 0; row < y.rows; ++row) {
    const NormWeights query_norm = norm_of(row, weights.query_norm, layer, NormSite::kQuery);
    const NormWeights key_norm = norm_of(row, weights.key_norm, layer, NormSite::kKey);
    for (int index = 0; index < spec_.heads + spec_.kv_heads; ++index) {
      double* head = y.row(row) + index * spec_.head_dim;
      const NormWeights& norm = index < spec_.heads ? query_norm : key_norm;
      if (spec_.qk_norm) normalize(model::NormKind::kRms, spec_.norm_epsilon, norm, head);
      rotate(places_[row], head);
    }
    std::copy_n(y.row(row), queries.cols, queries.row(row));
    cache(layer, places_[row], {y.row(row) + queries.cols, y.row(row + 1)});
  }
  buffers_[Buffer::kQueries] = std::move(queries);
}

void Reference::cache(int layer, Place place, std::vector<double> values) {
  for (double& value : values) value = rounded_to(kv_type_, value);
  auto& positions = kv_[{place.slot, layer}];
  positions.resize(place.position + 1);
  positions.back() = std::move(values);
}

void Reference::rotate(Place place, double* head) const {
  const model::Rope& rope = spec_.rope;
  const auto& frequencies = slots_.at(place.slot).long_rope ? rope.long_frequencies : rope.frequencies;
  const int pairs = rope.rotary_dim / 2;
  for (int i = 0; i < pairs; ++i) {
    // The angle is a float32 product by definition, as in transformers.
    const double angle = static_cast<float>(place.position) * frequencies[i];
    double* low = head + (spec_.latent.interleaved ? 2 * i : i);
    double* high = low + (spec_.latent.interleaved ? 1 : pairs);
    const double first = *low;
    const double second = *high;
    *low = rope.factor * (first * std::cos(angle) - second * std::sin(angle));
    *high = rope.factor * (second * std::cos(angle) + first * std::sin(angle));
  }
}

Grid Reference::activated(const Grid& y) const {
  Grid out(y.rows, spec_.gated_mlp ? y.cols / 2 : y.cols);
  for (int row = 0; row < y.rows; ++row) {
    for (int col = 0; col < out.cols; ++col) {
      const double up = spec_.gated_mlp ? y.row(row)[out.cols + col] : 1;
      out.row(row)[col] = activate(spec_.activation, y.row(row)[col]) * up;
    }
  }
  return out;
}

Grid Reference::normalized(Grid rows, const NormWeights& norm, int layer, NormSite site) const {
  for (int row = 0; row < rows.rows; ++row)
    normalize(spec_.norm, spec_.norm_epsilon, norm_of(row, norm, layer, site), rows.row(row));
  return rows;
}

void Reference::attention(int layer) {
  const Grid& queries = buffers_.at(Buffer::kQueries);
  const int width = spec_.head_dim;
  Grid out(queries.rows, queries.cols);
  for (int row = 0; row < queries.rows; ++row) {
    const int end = places_[row].position + 1;
    const int count = spec_.layers[layer].window == 0 ? end : std::min(end, spec_.layers[layer].window);
    const auto seen = std::span(kv_.at({places_[row].slot, layer})).subspan(end - count, count);
    std::vector<double> weights(count);
    for (int head = 0; head < spec_.heads; ++head) {
      const int key = head / (spec_.heads / spec_.kv_heads) * width;
      const int value = key + spec_.kv_heads * width;
      for (int i = 0; i < count; ++i) {
        weights[i] =
            spec_.layers[layer].attention_scale * dot(queries.row(row) + head * width, &seen[i][key], width);
      }
      softmax(weights);
      for (int i = 0; i < count; ++i) {
        for (int col = 0; col < width; ++col)
          out.row(row)[head * width + col] += weights[i] * seen[i][value + col];
      }
    }
  }
  buffers_[Buffer::kAttended] = std::move(out);
}

void Reference::select_rows() {
  Grid selected(static_cast<int>(batch_.logit_rows.size()), spec_.hidden);
  for (int i = 0; i < selected.rows; ++i) {
    std::copy_n(buffers_.at(Buffer::kHidden).row(batch_.logit_rows[i].row), spec_.hidden, selected.row(i));
  }
  buffers_[Buffer::kSelected] = std::move(selected);
}

void Reference::store_token(const LogitRow& row, model::Token token) {
  auto& tokens = slots_.at(row.slot).tokens;
  tokens.resize(std::max<size_t>(tokens.size(), row.position + 2));
  tokens[row.position + 1] = token;
}

}  // namespace lorafleet::kernels
