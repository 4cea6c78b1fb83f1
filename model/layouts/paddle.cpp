// Follows FastDeploy's model of ERNIE 4.5.
#include "model/layouts/paddle.h"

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

}  // namespace lorafleet::model
