// Follows FastDeploy's readers.
#include "model/layouts/paddle.h"

#include <fmt/format.h>

#include "model/quantization/method.h"

namespace lorafleet::model {

std::vector<StoredLinear> fused_as_in_paddle(const std::vector<StoredLinear>& linears) {
  std::vector<StoredLinear> fused;
  for (const StoredLinear& linear : linears) {
    const Module module = linear.parts.front().module;
    if (module != Module::kKey && module != Module::kValue && module != Module::kUp) {
      fused.push_back(linear);
      continue;
    }
    StoredLinear& whole = fused.back();
    whole.path.replace(whole.path.rfind('.') + 1, std::string::npos,
                       module == Module::kUp ? "up_gate_proj" : "qkv_proj");
    whole.parts.push_back({module, {whole.out, linear.out}});
    whole.out += linear.out;
  }
  return fused;
}

// Its other packings are ordered for one GPU's kernels, or need their inputs rotated.
Method read_paddle(const Json& config) {
  constexpr int kBlock = 128;
  const char* key = config.is_set("dense_quant_type") ? "dense_quant_type" : "quantization";
  require_one_of(config, key, {"block_wise_fp8", "w8a8"});
  if (lowercase_text(config, key) == "w8a8")
    return {.name = "Paddle",
            .usual = {.packing = Packing::kPaddle, .format = {Coding::kInt8}},
            .changes_inputs = true};
  return {.name = "Paddle",
          .usual = {.packing = Packing::kPaddle, .format = {Coding::kFp8, kBlock}, .block_rows = kBlock}};
}

}  // namespace lorafleet::model
