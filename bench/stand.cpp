// Makes the benchmarks' back end and adapters, and times their steps.
#include "bench/stand.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <deque>
#include <numeric>

#include "base/error.h"
#include "kernels/random.h"

namespace lorafleet::bench {
namespace {

using kernels::scramble;
using model::Module;

constexpr int kNoiseStarts = 1 << 16;
constexpr int kNoiseRowStride = 37;
constexpr int kNoiseSize = 1 << 21;

// Copies of a rank have their own pages, and take turns at so many sets of values.
constexpr int kVariants = 2;

}  // namespace

Noise::Noise() : values_(kNoiseSize) {
  for (size_t i = 0; i < values_.size(); ++i)
    values_[i] = (static_cast<float>(scramble(i) % 255) - 127) / 128;
}

TensorView Noise::matrix(uint64_t name, int rows, int cols) const {
  invariant(kNoiseStarts + rows * kNoiseRowStride + cols <= kNoiseSize, "a matrix fits the noise");
  return {.data = reinterpret_cast<const std::byte*>(&values_[scramble(name) % kNoiseStarts]),
          .rows = rows,
          .cols = cols,
          .row_stride = kNoiseRowStride};
}

double Noise::at(const TensorView& matrix, int row, int col) {
  return reinterpret_cast<const float*>(matrix.data)[row * matrix.row_stride + col];
}

std::vector<AdapterName> adapters_of(const Mix& mix) {
  std::map<int, int> copies;
  std::vector<AdapterName> names;
  names.reserve(mix.shares.size());
  for (const Share& share : mix.shares) names.push_back({share.lora_rank, copies[share.lora_rank]++});
  return names;
}

std::vector<Module> projections_of(const model::ModelSpec& spec, int layer) {
  std::vector<Module> projections;
  for (const model::Linear linear : linears_of(spec, layer)) {
    if (linear != model::Linear::kRouter)
      std::ranges::copy(modules_of(spec, linear), std::back_inserter(projections));
  }
  return projections;
}

Stand::Stand(const Options& options, const model::ModelSpec& spec, kernels::StepLimits limits,
             const std::function<int(const Mix&, int page_tokens)>& kv_pages)
    : options_(options), setup_{spec, model::page_layout(spec, options.dtype, 1), limits, options.threads} {
  setup_.tuning = options.tuning;
  setup_.quantize_activations = options.quantize_activations;
  std::map<int, int> copies;
  int pages = 0;
  for (const Mix& mix : options.mixes) {
    for (const auto& [rank, copy] : adapters_of(mix)) copies[rank] = std::max(copies[rank], copy + 1);
    pages = std::max(pages, kv_pages(mix, setup_.pages.page_tokens) * setup_.pages.kv_groups() +
                                mix.rows() * setup_.pages.state_pages);
  }
  setup_.limits.max_row_groups = limits.max_rows * std::max(1, model::groups_of(copies.rbegin()->first));
  copies.erase(0);
  for (const auto& [rank, count] : copies)
    pages += count * adapter_layout(spec, targets_of(rank)).pages(setup_.pages);

  backend_ = options.gpu ? kernels::make_cuda_backend(setup_) : kernels::make_cpu_backend(setup_);
  ceilings_ = options.gpu ? measure_gpu() : measure_cpu(options.threads, options.dtype);
  backend_->make_pool(pages);
  backend_->poison();
  free_pages_.resize(pages);
  std::iota(free_pages_.begin(), free_pages_.end(), 0);
  std::ranges::sort(free_pages_, {}, [](int page) { return scramble(page); });
  place_adapters(copies);
}

std::vector<model::LoraTarget> Stand::targets_of(int lora_rank) const {
  std::vector<model::LoraTarget> targets;
  for (int layer = 0; layer < setup_.spec.layer_count(); ++layer) {
    for (const Module module : projections_of(setup_.spec, layer)) {
      for (int expert = 0; expert < copies_of(setup_.spec, module); ++expert)
        targets.push_back({layer, module, lora_rank, scale_of({lora_rank}, module), expert});
    }
  }
  return targets;
}

void Stand::place_adapters(const std::map<int, int>& copies) {
  for (const auto& [rank, count] : copies) {
    const std::vector<model::LoraTarget> targets = targets_of(rank);
    const model::AdapterLayout layout = adapter_layout(setup_.spec, targets);
    const size_t pages = layout.pages(setup_.pages);
    for (int variant = 0; variant < std::min(count, kVariants); ++variant) {
      std::vector<model::LoraMatrices> matrices;
      matrices.reserve(targets.size());
      for (const model::LoraTarget& target : targets)
        matrices.push_back(matrices_of({rank, variant}, target.layer, target.module, target.expert));
      const auto packed = backend_->pack_adapter(layout, matrices, {});
      for (int copy = variant; copy < count; copy += kVariants) {
        adapters_[{rank, copy}] = backend_->place_adapter(*packed, std::span(free_pages_).last(pages));
        free_pages_.resize(free_pages_.size() - pages);
      }
    }
  }
}

std::vector<kernels::WeightedAdapter> Stand::stack_of(const AdapterName& name) const {
  if (name.lora_rank == 0) return {};
  return {{adapters_.at(name).get()}};
}

model::LoraMatrices Stand::matrices_of(const AdapterName& name, int layer, Module module, int expert) const {
  const model::ModuleShape shape = shape_of(setup_.spec, module);
  const uint64_t key = scramble(name.lora_rank * kVariants + name.copy % kVariants) +
                       2 * table_entry(setup_.spec.experts.count, layer, module, expert);
  return {noise_.matrix(key, name.lora_rank, shape.in), noise_.matrix(key + 1, shape.out, name.lora_rank)};
}

// An adapter then adds about half the size of its input.
float Stand::scale_of(const AdapterName& name, Module module) const {
  return 1.5F / std::sqrt(static_cast<float>(name.lora_rank) * shape_of(setup_.spec, module).in);
}

void Stand::open(kernels::Batch& batch, int slot, int tokens, const model::Sampling& sampling) {
  if (slot == 0) opened_pages_ = 0;
  kernels::SlotOpening opening = {.slot = slot, .prompt_length = tokens, .sampling = sampling};
  for (int i = 0; i < tokens; ++i) {
    opening.tokens.push_back(static_cast<model::Token>(scramble(scramble(slot) + i) % setup_.spec.vocab));
  }
  batch.openings.push_back(std::move(opening));
  const model::PageLayout& layout = setup_.pages;
  for (int group = 0; group < layout.cache_groups; ++group) {
    const int pages = group < layout.kv_groups() ? (tokens + layout.page_tokens - 1) / layout.page_tokens
                                                 : layout.state_pages;
    for (int index = 0; index < pages; ++index)
      batch.page_changes.push_back({slot, index, free_pages_.at(opened_pages_++), group});
  }
}

// A step's time runs from the end of the one before it to its own. The CPU has ended a step when it returns
// it.
std::vector<std::vector<double>> Stand::time(const std::vector<Step>& steps) const {
  constexpr size_t kWarmUpRounds = 3;
  const size_t in_flight = options_.gpu ? 2 : 1;
  const size_t total = (kWarmUpRounds + options_.samples) * steps.size();
  std::vector<std::vector<double>> seconds(steps.size());
  std::deque<std::unique_ptr<kernels::PendingStep>> pending;
  auto last_end = std::chrono::steady_clock::now();
  for (size_t ended = 0; ended < total; ++ended) {
    while (pending.size() < in_flight) pending.push_back(steps[(ended + pending.size()) % steps.size()]());
    pending.front()->wait();
    pending.pop_front();
    const auto end = std::chrono::steady_clock::now();
    if (ended >= kWarmUpRounds * steps.size()) {
      seconds[ended % steps.size()].push_back(std::chrono::duration<double>(end - last_end).count());
    }
    last_end = end;
  }
  for (const auto& step : pending) step->wait();
  return seconds;
}

void Stand::report(std::string_view rung, const Mix& mix, std::string_view figures) const {
  fmt::print(R"({{"rung": "{}", "mix": "{}", "rows": {}, {}, "shapes": "{}", "layers": {}, "dtype": "{}", )"
             R"("quantization": "{}", "device": "{}", "read_gb_per_s": {:.1f}, "gflop_per_s": {:.0f}}})"
             "\n",
             rung, mix.text, mix.rows(), figures, options_.shapes, setup_.spec.layer_count(),
             name_of(options_.dtype), options_.quantization, backend_->device_name(),
             ceilings_.read_bytes_per_second / 1e9, ceilings_.flops_per_second / 1e9);
  std::fflush(stdout);
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace lorafleet::bench
