// Sums over the modules of one layer, as all layers are alike.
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

}  // namespace

Work work_of_base(const Options& options, const Mix& mix) {
  const model::ModelSpec& spec = options.spec;
  const double per_head = 2.0 * spec.layer_count() * spec.head_dim * options.context * mix.rows();
  Work work = {per_head * spec.kv_heads * size_of(options.dtype), per_head * spec.heads};
  for (const model::Linear linear : linears_of(spec)) {
    const double layers = linear == model::Linear::kHead ? 1 : spec.layer_count();
    for (const Module module : modules_of(spec, linear)) {
      const auto [in, out] = shape_of(spec, module);
      work.bytes +=
          layers * copies_used(spec, module, mix.rows()) * module_bytes(spec, 0, module, options.dtype);
      work.products += layers * copies_used(spec, module, 1) * mix.rows() * in * out;
    }
  }
  return work;
}

Work work_of_adapters(const Options& options, const Mix& mix) {
  const model::ModelSpec& spec = options.spec;
  Work work;
  for (const Module module : projections_of(spec)) {
    const auto [in, out] = shape_of(spec, module);
    for (const Share& share : mix.shares) {
      const double weights = 1.0 * spec.layer_count() * share.lora_rank * (in + out);
      work.bytes += weights * copies_used(spec, module, share.rows) * size_of(options.dtype);
      work.products += weights * copies_used(spec, module, 1) * share.rows;
    }
  }
  return work;
}

}  // namespace lorafleet::bench
