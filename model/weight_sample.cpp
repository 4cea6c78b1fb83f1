// Reads the start of one row of each matrix.
#include "model/weight_sample.h"

#include <algorithm>
#include <cmath>

#include "model/checkpoint.h"

namespace lorafleet::model {
namespace {

constexpr int64_t kValuesPerMatrix = 8;
// One step of bfloat16, and the smallest step of float16.
constexpr float kRelativeStep = 0x1p-7F;
constexpr float kAbsoluteStep = 0x1p-24F;

void add(const TensorView& matrix, std::vector<float>& sample) {
  const int64_t count = std::min(matrix.cols, kValuesPerMatrix);
  sample.resize(sample.size() + count);
  matrix.slice({matrix.rows / 2, 1}, {0, count}).read_row(0, &*(sample.end() - count), DType::kFloat32);
}

bool within_rounding(float a, float b) {
  if (!std::isfinite(a) || !std::isfinite(b)) return std::isfinite(a) == std::isfinite(b);
  return std::abs(a - b) <= kRelativeStep * std::max(std::abs(a), std::abs(b)) + kAbsoluteStep;
}

}  // namespace

std::vector<float> sample_weights(const std::filesystem::path& folder) {
  const ModelSpec spec = read_spec(folder);
  const Checkpoint checkpoint(folder, spec);
  std::vector<float> sample;
  add(checkpoint.token_embedding(), sample);
  add(checkpoint.norm_weight(0, NormSite::kFinal), sample);
  for (int layer = 0; layer < spec.layer_count(); ++layer) {
    add(checkpoint.norm_weight(layer, NormSite::kAttention), sample);
    // One packed row may lie all over its matrix, so reading one of each would read the whole model.
    if (!spec.quantization.description.empty() && layer != spec.layer_count() / 2) continue;
    for (const Linear linear : linears_of(spec, layer)) {
      for (const Module module : modules_of(spec, linear)) add(checkpoint.weight(layer, module), sample);
    }
  }
  add(checkpoint.weight(0, Module::kHead), sample);
  return sample;
}

bool same_weights(std::span<const float> a, std::span<const float> b) {
  return std::ranges::equal(a, b, within_rounding);
}

}  // namespace lorafleet::model
