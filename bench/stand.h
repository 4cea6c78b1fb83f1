// What both benchmarks stand on: a back end with random adapters in its pool, a clock, and a line of JSON.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string_view>
#include <vector>

#include "bench/ceilings.h"
#include "bench/options.h"
#include "kernels/backend.h"

namespace lorafleet::bench {

inline constexpr std::array kLayerLinears = {model::Linear::kQkv, model::Linear::kOutput,
                                             model::Linear::kGateUp, model::Linear::kDown};

// Matrices that are windows on one run of random numbers, so that the host knows every element at little
// cost.
class Noise {
 public:
  Noise();

  // Uniform in ±1 and exact in every number type. Each `name` gives another matrix.
  TensorView matrix(uint64_t name, int rows, int cols) const;
  static double at(const TensorView& matrix, int row, int col);

 private:
  std::vector<float> values_;
};

// One of a mix's adapters. It changes every projection of every layer and of every expert, but no router.
struct AdapterName {
  int lora_rank = 0;
  int copy = 0;
  auto operator<=>(const AdapterName&) const = default;
};

std::vector<AdapterName> adapters_of(const Mix& mix);  // One a share.

// Those that an adapter changes. All layers have the same.
std::vector<model::Module> projections_of(const model::ModelSpec& spec, int layer = 0);

class Stand {
 public:
  // Sizes the back end for the options' mixes. `kv_pages` is the most that any of them needs.
  Stand(const Options& options, const model::ModelSpec& spec, kernels::StepLimits limits,
        const std::function<int(const Mix&, int page_tokens)>& kv_pages);

  kernels::Backend& backend() { return *backend_; }
  const Ceilings& ceilings() const { return ceilings_; }
  const Noise& noise() const { return noise_; }

  // Empty for rank 0.
  std::vector<kernels::WeightedAdapter> stack_of(const AdapterName& name) const;
  model::LoraMatrices matrices_of(const AdapterName& name, int layer, model::Module module,
                                  int expert = 0) const;
  float scale_of(const AdapterName& name, model::Module module) const;

  // Opens `slot` with random tokens, and gives it pages for them. Slots are opened from 0, in order.
  void open(kernels::Batch& batch, int slot, int tokens, const model::Sampling& sampling);

  // Runs the steps in turn, as many in flight as a worker would have, and returns [step][sample] in seconds.
  using Step = std::function<std::unique_ptr<kernels::PendingStep>()>;
  std::vector<std::vector<double>> time(const std::vector<Step>& steps) const;

  // `figures` are JSON members.
  void report(std::string_view rung, const Mix& mix, std::string_view figures) const;

 private:
  void place_adapters(const std::map<int, int>& copies);
  std::vector<model::LoraTarget> targets_of(int lora_rank) const;

  const Options& options_;
  kernels::BackendSetup setup_;
  std::unique_ptr<kernels::Backend> backend_;
  Ceilings ceilings_;
  Noise noise_;
  std::vector<int> free_pages_;  // Shuffled.
  size_t opened_pages_ = 0;
  std::map<AdapterName, std::unique_ptr<kernels::ResidentAdapter>> adapters_;
};

double median(std::vector<double> values);

}  // namespace lorafleet::bench
