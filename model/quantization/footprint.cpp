// Counts every parameter as a float, and then each matrix as what it is.
#include "model/quantization/footprint.h"

#include "model/quantization/storage.h"

namespace lorafleet::model {

uint64_t module_bytes(const ModelSpec& spec, int layer, Module module, DType dtype) {
  const auto [in, out] = shape_of(spec, module);
  const auto rows = static_cast<uint64_t>(out);
  const WeightFormat format = spec.quantization.format_of(layer, module);
  // Latent attention absorbs kKvUp, for which back ends dequantize it.
  if (!format.quantized() || module == Module::kKvUp) return rows * in * size_of(dtype);
  return rows * row_bytes_of(format, in);
}

uint64_t model_bytes(const ModelSpec& spec, DType dtype) {
  uint64_t bytes = parameter_count(spec) * size_of(dtype);
  const auto recount = [&](int layer, Module module) {
    const auto [in, out] = shape_of(spec, module);
    const auto copies = static_cast<uint64_t>(copies_of(spec, module));
    bytes += copies * module_bytes(spec, layer, module, dtype);
    bytes -= copies * in * out * size_of(dtype);
  };
  for (int layer = 0; layer < spec.layer_count(); ++layer) {
    for (const Linear linear : linears_of(spec, layer)) {
      for (const Module module : modules_of(spec, linear)) recount(layer, module);
    }
  }
  if (const WeightFormat format = spec.quantization.embedding; format.quantized())
    bytes -= static_cast<uint64_t>(spec.vocab) *
             (spec.hidden * size_of(dtype) - row_bytes_of(format, spec.hidden));
  // A quantized head is a matrix of its own, whatever the config ties.
  if (!spec.tied_head) {
    recount(0, Module::kHead);
  } else if (spec.quantization.format_of(0, Module::kHead).quantized()) {
    bytes += module_bytes(spec, 0, Module::kHead, dtype);
  }
  return bytes;
}

uint64_t offloadable_bytes(const ModelSpec& spec, int layer, DType dtype) {
  uint64_t bytes = 0;
  for (const Linear linear : linears_of(spec, layer)) {
    for (const Module module : modules_of(spec, linear))
      bytes += can_offload(linear) ? copies_of(spec, module) * module_bytes(spec, layer, module, dtype) : 0;
  }
  return bytes;
}

std::vector<int> layers_to_offload(const ModelSpec& spec, DType dtype, uint64_t most_bytes) {
  for (int count = spec.layer_count(); count > 0 && most_bytes > 0; --count) {
    std::vector<int> layers;
    uint64_t bytes = 0;
    for (int place = 1; place <= count; ++place)
      bytes += offloadable_bytes(spec, layers.emplace_back(place * spec.layer_count() / count - 1), dtype);
    if (bytes <= most_bytes) return layers;
  }
  return {};
}

}  // namespace lorafleet::model
