// Compares by value, since trainers save the base's tensors in whatever type they trained in.
#include "adapter/peft/base_weights.h"

#include <algorithm>
#include <cmath>

#include "model/quantization/rounding.h"

namespace lorafleet::model {
namespace {

// Half the step between float16's smallest numbers, which is all that bfloat16 weights lose in float16.
constexpr float kUnderflow = 0x1p-25F;

Likeness compare_values(const TensorView& saved, const TensorView& base) {
  if (saved.rows != base.rows || saved.cols != base.cols) return Likeness::kDifferent;
  std::vector<float> saved_row(saved.cols);
  std::vector<float> base_row(saved.cols);
  std::vector<std::byte> narrowed(saved.cols * size_of(saved.dtype));
  Likeness likeness = Likeness::kCopy;
  for (int64_t row = 0; row < saved.rows; ++row) {
    saved.read_row(row, saved_row.data(), DType::kFloat32);
    base.read_row(row, base_row.data(), DType::kFloat32);
    if (saved_row == base_row) continue;
    const auto is_near = [](float a, float b) { return std::abs(a - b) <= kUnderflow; };
    if (!std::ranges::equal(saved_row, base_row, is_near)) likeness = Likeness::kRounded;
    base.read_row(row, narrowed.data(), saved.dtype);
    convert(narrowed.data(), saved.dtype, base_row.data(), DType::kFloat32, base_row.size());
    if (saved_row != base_row) return Likeness::kDifferent;
  }
  return likeness;
}

}  // namespace

bool BaseWeights::tied_head() const {
  if (!spec_.tied_head) return false;
  const Checkpoint* weights = ends();
  return weights == nullptr || weights->tied_head();
}

std::optional<TensorView> BaseWeights::end(ModuleKind kind) const {
  const Checkpoint* weights = ends();
  if (weights == nullptr) return std::nullopt;
  return kind == ModuleKind::kHead ? weights->weight(0, Module::kHead) : weights->token_embedding();
}

Likeness BaseWeights::compare(const SavedModule& module, Parameter parameter, const TensorView& saved) const {
  const bool is_last_norm = module.kind == ModuleKind::kNorm && module.site == NormSite::kFinal;
  const Checkpoint* weights =
      module.is_end() || module.kind == ModuleKind::kPositions || is_last_norm ? ends() : checkpoint();
  if (weights == nullptr) return Likeness::kDifferent;
  const bool is_bias = parameter == Parameter::kBias;
  if (module.is_end()) return compare_values(saved, *end(module.kind));
  if (module.kind == ModuleKind::kPositions) return compare_values(saved, weights->position_embedding());
  if (module.kind == ModuleKind::kNorm) {
    return compare_values(saved, is_bias ? weights->norm_bias(module.layer, module.site)
                                         : weights->norm_weight(module.layer, module.site));
  }
  // A worker must find the same copies as the scheduler, which knows nothing of --quantization.
  Likeness likeness = Likeness::kCopy;
  for (const auto& [part, out] : module.parts) {
    likeness = std::max(likeness,
                        is_bias ? compare_values(saved.slice({0, 1}, out), weights->bias(module.layer, part))
                                : compare_values(saved.slice(out, {0, saved.cols}),
                                                 unrounded(weights->weight(module.layer, part))));
  }
  return likeness;
}

}  // namespace lorafleet::model
