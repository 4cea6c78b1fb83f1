// Sums over the layers and their modules.
#include "bench/work.h"

#include <cmath>

#include "bench/stand.h"
#include "model/quantization/footprint.h"

namespace lorafleet::bench {
namespace {

using model::Module;

// How many of a layer's copies of a module some row goes to.
double copies_used(const model::ModelSpec& spec, Module module, int rows) {
  if (!is_expert(module)) return 1;
  const double count = spec.experts.count;
  return count * (1 - std::pow(1 - spec.experts.active / count, rows));
}

// For one row. A delta net reads its state, and writes it.
Work work_of_mixer(const Options& options, const model::LayerSpec& layer) {
  const model::ModelSpec& spec = options.spec;
  if (layer.mixer == model::Mixer::kDeltaNet) {
    const double state = 1.0 * spec.delta.value_heads * spec.delta.key_dim * spec.delta.value_dim;
    return {2 * state * sizeof(float), 3 * state};
  }
  const model::HeadShape heads = spec.heads_of(layer);
  const double seen = layer.window > 0 ? std::min(layer.window, options.context) : options.context;
  return {seen * spec.kv_elements(heads) * size_of(options.dtype), 2 * seen * heads.head_dim * spec.heads};
}

}  // namespace

Work work_of_base(const Options& options, const Mix& mix) {
  const model::ModelSpec& spec = options.spec;
  Work work;
  const auto add = [&](int layer, model::Linear linear) {
    for (const Module module : modules_of(spec, linear)) {
      const auto [in, out] = shape_of(spec, module);
      work.bytes += copies_used(spec, module, mix.rows()) *
                    module_bytes(spec, layer, module, weight_dtype(spec, options.dtype));
      work.products += copies_used(spec, module, 1) * mix.rows() * in * out;
    }
  };
  for (int layer = 0; layer < spec.layer_count(); ++layer) {
    const Work mixer = work_of_mixer(options, spec.layers[layer]);
    work.bytes += mixer.bytes * mix.rows();
    work.products += mixer.products * mix.rows();
    for (const model::Linear linear : linears_of(spec, layer)) add(layer, linear);
  }
  add(0, model::Linear::kHead);
  return work;
}

Work work_of_adapters(const Options& options, const Mix& mix) {
  const model::ModelSpec& spec = options.spec;
  Work work;
  for (int layer = 0; layer < spec.layer_count(); ++layer) {
    for (const Module module : projections_of(spec, layer)) {
      const auto [in, out] = shape_of(spec, module);
      for (const Share& share : mix.shares) {
        const double weights = 1.0 * share.lora_rank * (in + out);
        work.bytes += weights * copies_used(spec, module, share.rows) * size_of(options.dtype);
        work.products += weights * copies_used(spec, module, 1) * share.rows;
      }
    }
  }
  return work;
}

}  // namespace lorafleet::bench
