// Checks and times linear layers, with and without adapters.
#include "bench/linears.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <stdexcept>
#include <utility>

#include "base/error.h"
#include "bench/stand.h"
#include "worker/model/weights.h"

namespace lorafleet::bench {
namespace {

using kernels::Batch;
using kernels::RowsKind;
using model::Linear;
using model::Module;

// Enough weights to outlast any cache. A step passes through them several times, to dilute its own cost.
constexpr int kMaxLayers = 8;
constexpr int kPasses = 4;
constexpr int kLongStepRows = 512;  // One pass is enough above this.

constexpr int kCheckedRows = 24;
constexpr std::array kLinearNames = {"qkv", "output", "gate_up", "down"};

kernels::StepLimits limits_for(const Options& options) {
  kernels::StepLimits limits = {.max_logit_rows = 1};
  for (const Mix& mix : options.mixes) {
    limits.max_rows = std::max(limits.max_rows, mix.rows());
    limits.max_slots = std::max(limits.max_slots, static_cast<int>(mix.shares.size()));
  }
  limits.max_model_len = limits.max_rows + 1;
  return limits;
}

int kv_pages(const Mix& mix, int page_tokens) {
  int pages = 0;
  for (const Share& share : mix.shares) pages += (share.rows + page_tokens - 1) / page_tokens;
  return pages;
}

size_t place_in_layer(Linear linear) {
  return std::ranges::find(kLayerLinears, linear) - kLayerLinears.begin();
}

model::ModelSpec with_few_layers(model::ModelSpec spec) {
  spec.layers.resize(std::min(spec.layer_count(), kMaxLayers));
  return spec;
}

// The layers without their attention: the output projection reads the queries. Each share is one run.
class LayerBench {
 public:
  explicit LayerBench(const Options& options)
      : spec_(with_few_layers(options.spec)),
        dtype_(options.dtype),
        stand_(options, spec_, limits_for(options), kv_pages),
        backend_(stand_.backend()),
        tokens_(backend_.make_random_matrix(Linear::kHead, 1, 0)),
        ones_(backend_.make_vector(std::vector<float>(spec_.hidden, 1))),
        residual_(backend_.make_rows(RowsKind::kResidual, spec_.hidden)),
        normed_(backend_.make_rows(RowsKind::kHidden, spec_.hidden)),
        queries_(backend_.make_rows(RowsKind::kHidden, spec_.heads * spec_.head_dim)),
        inner_(backend_.make_rows(RowsKind::kHidden, spec_.intermediate)) {
    for (int i = 0; i < spec_.layer_count() * std::ssize(kLayerLinears); ++i) {
      const Linear linear = kLayerLinears[i % kLayerLinears.size()];
      weights_.push_back(worker::make_dummy_matrix(backend_, spec_, 0, linear, i + 1));
    }
    // The host cannot know those weights, so the check multiplies by zeros, and sees the adapters alone.
    for (const Linear linear : kLayerLinears) zeros_.push_back(backend_.make_random_matrix(linear, 0, 0));
  }

  void run(const Mix& mix, LinearRung rung) {
    Batch adapted = batch_of(mix);
    error_ = 0;
    for (const Linear linear : kLayerLinears) error_ = std::max(error_, check(mix, adapted, linear));
    adapted.openings.clear();
    adapted.page_changes.clear();
    if (rung == LinearRung::kLayer) return stand_.report("layer", mix, time(mix, adapted, kLayerLinears));
    for (const Linear linear : kLayerLinears) {
      backend_.forget_recordings();
      stand_.report("kernel", mix,
                    fmt::format(R"("linear": "{}", {})", kLinearNames[place_in_layer(linear)],
                                time(mix, adapted, {&linear, 1})));
    }
  }

 private:
  // Returns JSON members.
  std::string time(const Mix& mix, const Batch& adapted, std::span<const Linear> linears) {
    Batch base = adapted;
    base.segments = {{0, base.rows, {}}};
    const int passes = base.rows > kLongStepRows ? 1 : kPasses;
    auto seconds = stand_.time(
        {[&] { return step(base, passes, linears); }, [&] { return step(adapted, passes, linears); }});
    for (size_t i = 0; i < seconds[0].size(); ++i) seconds[1][i] -= seconds[0][i];
    const double base_us = median(seconds[0]) * 1e6 / (passes * spec_.layer_count());
    const double added_us = median(seconds[1]) * 1e6 / (passes * spec_.layer_count());
    return fmt::format(
        R"("adapters_us": {:.1f}, "floor_us": {:.1f}, "base_us": {:.1f}, "share_of_base": {:.3f}, "error": {:.1e})",
        added_us, floor_seconds(mix, linears) * 1e6, base_us, added_us / base_us, error_);
  }

  double floor_seconds(const Mix& mix, std::span<const Linear> linears) const {
    double weights_a_rank = 0;
    for (const Linear linear : linears) {
      for (const Module module : modules_of(spec_, linear))
        weights_a_rank += shape_of(spec_, module).in + shape_of(spec_, module).out;
    }
    double bytes = 0;
    double flops = 0;
    for (const Share& share : mix.shares) {
      bytes += weights_a_rank * share.lora_rank * size_of(dtype_);
      flops += 2 * weights_a_rank * share.lora_rank * share.rows;
    }
    return stand_.ceilings().floor_seconds(bytes, flops);
  }

  Batch batch_of(const Mix& mix) {
    Batch batch;
    const std::vector<AdapterName> names = adapters_of(mix);
    for (int slot = 0; slot < std::ssize(names); ++slot) {
      const int rows = mix.shares[slot].rows;
      stand_.open(batch, slot, rows, {});
      batch.runs.push_back({slot, 0, rows});
      batch.segments.push_back({batch.rows, rows, stand_.stack_of(names[slot])});
      batch.rows += rows;
    }
    return batch;
  }

  kernels::Rows& input_of(Linear linear) const {
    return linear == Linear::kOutput ? *queries_ : linear == Linear::kDown ? *inner_ : *normed_;
  }
  kernels::Rows& output_of(Linear linear) const {
    return linear == Linear::kQkv ? *queries_ : linear == Linear::kGateUp ? *inner_ : *normed_;
  }

  kernels::Norm norm() const { return kernels::norm_at(spec_, 0, model::NormSite::kAttention, ones_.get()); }

  void run_linear(int layer, Linear linear, const kernels::Matrix& weight) {
    kernels::Epilogue epilogue = kernels::AddAndNorm{residual_.get(), norm()};
    if (linear == Linear::kQkv) epilogue = kernels::StoreKv{.cache = cache_layout(spec_).places[layer]};
    if (linear == Linear::kGateUp) epilogue = kernels::Activate{};
    backend_.linear({layer, linear, &input_of(linear), &weight, nullptr, epilogue, &output_of(linear)});
  }

  std::unique_ptr<kernels::PendingStep> step(const Batch& batch, int passes,
                                             std::span<const Linear> linears) {
    backend_.begin_step(batch);
    backend_.run_layers([&] {
      backend_.embed({tokens_.get(), nullptr, residual_.get(), norm(), normed_.get()});
      for (int i = 0; i < passes * spec_.layer_count(); ++i) {
        const int layer = i % spec_.layer_count();
        for (const Linear linear : linears)
          run_linear(layer, linear, *weights_[layer * kLayerLinears.size() + place_in_layer(linear)]);
      }
    });
    return backend_.end_step();
  }

  // ---- The check, on the last layer

  std::vector<double> adapter_output(const AdapterName& name, Module module, const float* in) const {
    const auto [a, b] = stand_.matrices_of(name, spec_.layer_count() - 1, module);
    std::vector<double> out(b.rows);
    for (int rank = 0; rank < name.lora_rank; ++rank) {
      double sum = 0;
      for (int col = 0; col < a.cols; ++col) sum += Noise::at(a, rank, col) * in[col];
      sum *= stand_.scale_of(name, module);
      for (int row = 0; row < b.rows; ++row) out[row] += Noise::at(b, row, rank) * sum;
    }
    return out;
  }

  // One row of the queries, the activations or the residual.
  std::vector<double> expected_row(const AdapterName& name, Linear linear, int position,
                                   const float* in) const {
    std::vector<double> out = adapter_output(name, modules_of(spec_, linear).front(), in);
    if (linear == Linear::kGateUp) {
      const std::vector<double> up = adapter_output(name, Module::kUp, in);
      for (size_t i = 0; i < out.size(); ++i) out[i] *= up[i] / (1 + std::exp(-out[i]));
    }
    const size_t half = spec_.head_dim / 2;
    for (size_t i = 0; linear == Linear::kQkv && i < out.size(); ++i) {
      if (i % spec_.head_dim >= half) continue;
      const double angle = static_cast<double>(position) * spec_.rope.frequencies[i % half];
      const double first = out[i];
      out[i] = first * std::cos(angle) - out[i + half] * std::sin(angle);
      out[i + half] = first * std::sin(angle) + out[i + half] * std::cos(angle);
    }
    return out;
  }

  // Compares a sample of rows with a float64 loop. Returns the worst relative error of any.
  double check(const Mix& mix, const Batch& batch, Linear linear) {
    const model::ModuleShape shape = shape_of(spec_, modules_of(spec_, linear).front());
    const TensorView noise = stand_.noise().matrix(0, batch.rows, shape.in);
    std::vector<float> in(static_cast<size_t>(batch.rows) * shape.in);
    for (int row = 0; row < batch.rows; ++row)
      noise.read_row(row, &in[static_cast<size_t>(row) * shape.in], noise.dtype);
    const bool adds = linear == Linear::kOutput || linear == Linear::kDown;
    backend_.write_rows(input_of(linear), in);
    if (adds)
      backend_.write_rows(*residual_, std::vector<float>(static_cast<size_t>(batch.rows) * shape.out));
    backend_.begin_step(batch);
    run_linear(spec_.layer_count() - 1, linear, *zeros_[place_in_layer(linear)]);
    backend_.end_step()->wait();
    const std::vector<float> out = backend_.read_rows(adds ? *residual_ : output_of(linear), batch.rows);

    const std::vector<AdapterName> names = adapters_of(mix);
    const int checked = std::min(kCheckedRows, batch.rows);
    double worst = 0;
    for (int i = 0, share = 0; i < checked; ++i) {
      const size_t row = (i + 1) * batch.rows / checked - 1;
      while (std::cmp_greater_equal(row, batch.segments[share].first_row + batch.segments[share].rows))
        ++share;
      const std::vector<double> expected = expected_row(
          names[share], linear, static_cast<int>(row) - batch.segments[share].first_row, &in[row * shape.in]);
      double wrong = 0;
      double right = 1e-30;
      for (size_t col = 0; col < expected.size(); ++col) {
        wrong += std::pow(out[row * shape.out + col] - expected[col], 2);
        right += std::pow(expected[col], 2);
      }
      const double error = std::sqrt(wrong / right);
      if (!(error < (dtype_ == DType::kFloat32 ? 1e-3 : 2e-2))) {
        throw std::runtime_error(fmt::format("{}: row {} of linear layer {} has a relative error of {}",
                                             mix.text, row, kLinearNames[place_in_layer(linear)], error));
      }
      worst = std::max(worst, error);
    }
    return worst;
  }

  model::ModelSpec spec_;
  DType dtype_;
  double error_ = 0;  // Of the mix in hand.
  Stand stand_;
  kernels::Backend& backend_;
  std::unique_ptr<kernels::Matrix> tokens_;
  std::unique_ptr<kernels::Vector> ones_;
  std::unique_ptr<kernels::Rows> residual_;
  std::unique_ptr<kernels::Rows> normed_;
  std::unique_ptr<kernels::Rows> queries_;
  std::unique_ptr<kernels::Rows> inner_;
  std::vector<std::unique_ptr<kernels::Matrix>> weights_;  // [layer, linear]
  std::vector<std::unique_ptr<kernels::Matrix>> zeros_;    // [linear]
};

}  // namespace

int run_linear_rung(int argc, char** argv, LinearRung rung) {
  const std::vector<std::string> mixes = {"1x1@16",
                                          "8x1@16",
                                          "8x8@16",
                                          "64x1@16",
                                          "64x1@64",
                                          "64x1@8,16,32,64,128",
                                          "32x8@16",
                                          "256x1@16",
                                          "16x512@16",
                                          "16x512@64",
                                          "8x1,2,250,77,500,1,190,3@16,5,200,24,16,64,0,128"};
  return run_program(argc, argv, mixes, [rung](const Options& options) {
    if (options.spec.experts.count > 0)
      throw InputError(fmt::format("--shapes {} has experts, which only bench_step times", options.shapes));
    LayerBench bench(options);
    for (const Mix& mix : options.mixes) bench.run(mix, rung);
  });
}

}  // namespace lorafleet::bench
