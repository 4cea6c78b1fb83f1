// adapter/peft/experts.cpp describes the fused form that experts take.
#include "adapter/training/to_folder.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "adapter/files.h"
#include "adapter/merge/output.h"
#include "formats/safetensors.h"

namespace lorafleet::model {
namespace {

// The LoRA of one module, or those of all the experts in one parameter.
using PathLoras = std::span<const TrainedLora>;

std::vector<PathLoras> by_path(PathLoras loras) {
  std::vector<PathLoras> groups;
  while (!loras.empty()) {
    const auto is_other = [&](const TrainedLora& lora) {
      return lora.linear.path != loras.front().linear.path;
    };
    groups.emplace_back(loras.begin(), std::ranges::find_if(loras, is_other));
    loras = loras.subspan(groups.back().size());
  }
  return groups;
}

// PEFT wraps the experts' module once for each parameter, and the first wrapper lies inside the second.
std::string tensor_prefix(const TrainedLora& lora, const TrainedLora* next) {
  std::string path = lora.linear.path;
  if (!lora.is_of_expert()) return "base_model.model." + path;
  const bool is_inner = next != nullptr && next->is_of_expert() && next->linear.layer == lora.linear.layer;
  return "base_model.model." + path.erase(path.rfind('.')) + (is_inner ? ".base_layer" : "");
}

std::vector<float> fused_b(const TrainingPlan& plan, PathLoras loras, std::span<const float> weights,
                           bool interleaved) {
  const int64_t rank = plan.shape.rank;
  const int64_t count = std::ssize(loras);
  std::vector<float> b(loras.front().linear.out * rank * count);
  for (const TrainedLora& lora : loras) {
    const int64_t parts = std::ssize(lora.linear.parts);
    const int64_t outs = lora.linear.out;
    for (int64_t out = 0; out < outs; ++out) {
      const int64_t place = interleaved ? out % (outs / parts) * parts + out / (outs / parts) : out;
      for (int64_t row = 0; row < rank; ++row)
        b[(place * rank + row) * count + lora.linear.expert] =
            weights[plan.first_of_b(lora) + row * outs + out];
    }
  }
  return b;
}

}  // namespace

void write_peft_folder(const ModelSpec& spec, const TrainingPlan& plan, std::span<const float> weights,
                       const std::string& base_name, const std::filesystem::path& folder) {
  const WeightNames& names = family_named(spec.family).names;
  nlohmann::ordered_json config = {{"peft_type", "LORA"},
                                   {"task_type", "CAUSAL_LM"},
                                   {"base_model_name_or_path", base_name},
                                   {"r", plan.shape.rank},
                                   {"lora_alpha", plan.shape.alpha},
                                   {"fan_in_fan_out", names.transposed},
                                   {"target_modules", nlohmann::ordered_json::array()}};
  const std::vector<PathLoras> groups = by_path(plan.loras);
  std::vector<TensorEntry> entries;
  for (size_t i = 0; i < groups.size(); ++i) {
    const TrainedLora& lora = groups[i].front();
    config[lora.is_of_expert() ? "target_parameters" : "target_modules"].push_back(lora.linear.path);
    if (lora.is_of_expert()) config["peft_version"] = "0.19.1";  // The first with this order of a fused LoRA.
    const std::string prefix = tensor_prefix(lora, i + 1 < groups.size() ? &groups[i + 1].front() : nullptr);
    const int64_t ranks = plan.shape.rank * std::ssize(groups[i]);
    entries.push_back({prefix + ".lora_A.weight", DType::kFloat32, {ranks, lora.linear.in}});
    entries.push_back({prefix + ".lora_B.weight", DType::kFloat32, {lora.linear.out, ranks}});
  }
  OutputFile(folder / kAdapterConfigFile, kAdapterConfigFile).append(config.dump(2) + "\n");
  OutputFile file(folder / kAdapterWeightsFile, kAdapterWeightsFile);
  file.append(safetensors_header(entries));
  for (const PathLoras loras : groups) {
    for (const TrainedLora& lora : loras)
      file.append(std::as_bytes(weights.subspan(lora.first, plan.shape.rank * lora.linear.in)));
    const bool interleaved =
        loras.front().is_of_expert() && names.expert_storage == ExpertStorage::kInterleaved;
    const std::vector<float> b = fused_b(plan, loras, weights, interleaved);
    file.append(std::as_bytes(std::span(b)));
  }
}

}  // namespace lorafleet::model
