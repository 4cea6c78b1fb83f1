// Steps read a run's weights as they read any adapter's, so they are packed again after each update.
#include "worker/training/trained_run.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "adapter/lower/lower.h"

namespace lorafleet::worker {

using kernels::Table;

TrainedRun::TrainedRun(const model::ModelSpec& spec, Shard& shard, const messages::RunStart& start,
                       int first_page)
    : spec_(spec),
      shard_(shard),
      device_(shard.backend->training()),
      plan_(plan_training(spec, start.shape)),
      tile_pages_(plan_.tile_pages(spec, shard.setup.pages,
                                   {shard.setup.tp_rank.count, shard.setup.tp_rank.fully_sharded})),
      state_(device_.page(first_page + static_cast<int>(tile_pages_.size()))),
      loras_(static_cast<size_t>(spec.layer_count()) * model::entries_per_layer(spec.experts.count)) {
  std::iota(tile_pages_.begin(), tile_pages_.end(), first_page);
  for (const model::TrainedLora& lora : plan_.loras) {
    for (const model::StoredLinear::Part& part : lora.linear.parts)
      loras_.at(table_entry(spec.experts.count, lora.linear.layer, part.module, lora.linear.expert)) = &lora;
  }
  for (const Part part : {kMeans, kSquares, kGradients}) device_.run(kernels::ClearRows{table(part)});
  device_.upload(state_, plan_.draw_weights(start.seed).data(), plan_.weight_bytes());
}

Table TrainedRun::table(Part part) const {
  constexpr int kCols = model::TrainingPlan::kRowFloats;
  return {reinterpret_cast<float*>(state_) + part * plan_.floats, static_cast<int>(plan_.floats / kCols),
          kCols, kCols};
}

void TrainedRun::write(uint64_t offset, std::string_view bytes) {
  invariant(offset + bytes.size() <= plan_.state_bytes(), "a write lies within the run's state");
  device_.upload(state_ + offset, bytes.data(), bytes.size());
  adapter_.reset();
}

std::string TrainedRun::read(uint64_t offset, uint64_t count) const {
  invariant(offset + count <= plan_.state_bytes(), "a read lies within the run's state");
  std::string bytes(count, '\0');
  device_.download(bytes.data(), state_ + offset, count);
  return bytes;
}

double TrainedRun::update(const messages::RunUpdate& update) {
  const Table gradients = table(kGradients);
  device_.add_up(gradients);
  device_.run(kernels::SumSquares{gradients, table(kSums).data});
  std::vector<float> sums(gradients.rows);
  device_.download(sums.data(), table(kSums).data, sums.size() * sizeof(float));
  const double norm = std::sqrt(std::accumulate(sums.begin(), sums.end(), 0.0));
  if (!std::isfinite(norm)) return norm;
  const model::AdamW& adam = update.adam;
  const auto correction = [&](double beta) {
    return static_cast<float>(1 / (1 - std::pow(beta, update.step)));
  };
  const auto clipping =
      static_cast<float>(adam.clip_norm > 0 ? std::min(1.0, adam.clip_norm / (norm + 1e-6)) : 1);
  device_.run(kernels::AdamStep{table(kWeights), table(kMeans), table(kSquares), gradients, adam, clipping,
                                correction(adam.beta1), correction(adam.beta2)});
  adapter_.reset();
  return norm;
}

const kernels::ResidentAdapter* TrainedRun::adapter() {
  if (adapter_) return adapter_.get();
  constexpr float kLargestWeight = 65504;  // Of float16, the narrowest type.
  const auto storage = std::make_unique_for_overwrite<float[]>(plan_.floats);
  const std::span<const float> weights(storage.get(), plan_.floats);
  device_.download(storage.get(), state_, weights.size_bytes());
  if (!std::ranges::all_of(weights, [](float weight) { return std::abs(weight) <= kLargestWeight; }))
    return nullptr;
  const model::LoweredAdapter lowered = lower(spec_, settle(spec_, plan_.adapter_of(spec_, weights), {}),
                                              shard_.setup.pages.dtype, shard_.setup.tp_rank);
  kernels::Backend& backend = *shard_.backend;
  adapter_ = backend.place_adapter(*backend.pack_adapter(lowered.layout, lowered.matrices, lowered.extras),
                                   tile_pages_);
  return adapter_.get();
}

std::optional<TrainedRun::Slices> TrainedRun::find(int layer, model::Module module, int expert) const {
  const model::TrainedLora* lora = loras_[table_entry(spec_.experts.count, layer, module, expert)];
  if (lora == nullptr) return std::nullopt;
  const model::StoredLinear& linear = lora->linear;
  const model::Slice slice = slice_of(spec_, module, shard_.setup.tp_rank);
  const int64_t first_out =
      std::ranges::find(linear.parts, module, &model::StoredLinear::Part::module)->out.begin;
  const auto a_in = [&](Part part) {
    return Table{table(part).data + lora->first + slice.in.begin, plan_.shape.rank,
                 static_cast<int>(slice.in.size), linear.in};
  };
  const auto b_in = [&](Part part) {
    return Table{table(part).data + plan_.first_of_b(*lora) + first_out + slice.out.begin, plan_.shape.rank,
                 static_cast<int>(slice.out.size), linear.out};
  };
  return {{a_in(kWeights), b_in(kWeights), a_in(kGradients), b_in(kGradients),
           module == linear.parts.front().module, module == linear.parts.back().module}};
}

}  // namespace lorafleet::worker
