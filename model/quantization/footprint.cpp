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
  const uint64_t groups = format.group == 0 ? 1 : (in + format.group - 1) / format.group;
  return rows * ((in * bits_of(format.coding) + 7) / 8 + groups * (sizeof(float) + 1));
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
  // A quantized head is a matrix of its own, whatever the config ties.
  if (!spec.tied_head) {
    recount(0, Module::kHead);
  } else if (spec.quantization.format_of(0, Module::kHead).quantized()) {
    bytes += module_bytes(spec, 0, Module::kHead, dtype);
  }
  return bytes;
}

}  // namespace lorafleet::model
