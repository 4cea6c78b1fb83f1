// Tinker says unembed_tokens for the head, attn for self_attn, and w1, w3 and w2 for gate, up and down. It
// trains a delta net's queries, keys and values apart, and stacks the experts' matrices in one tensor,
// which has a single matrix if they all share it.
#include "adapter/import/tinker.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <set>
#include <utility>

#include "adapter/peft/features.h"
#include "adapter/peft/tensor_name.h"
#include "base/strings/printable.h"
#include "base/strings/utf8.h"
#include "model/family.h"

namespace lorafleet::model {
namespace {

constexpr std::array<std::array<Module, 2>, 3> kNumberedProjections = {{{Module::kGate, Module::kExpertGate},
                                                                        {Module::kDown, Module::kExpertDown},
                                                                        {Module::kUp, Module::kExpertUp}}};

// In transformers' names: one path, or one for each expert.
std::vector<std::string> paths_for(const ModelSpec& spec, const std::string& path) {
  const WeightNames& names = family_named(spec.family).names;
  if (path.ends_with("unembed_tokens")) return {std::string(kHeadName)};
  for (size_t i = 0; i < kNumberedProjections.size(); ++i) {
    const auto [dense, of_expert] = kNumberedProjections[i];
    const std::string in_mlp = fmt::format("mlp.w{}", i + 1);
    const std::string in_experts = fmt::format("mlp.experts.w{}", i + 1);
    if (path.ends_with(in_mlp)) return {replace_all(path, in_mlp, projection_name(spec, dense))};
    if (!path.ends_with(in_experts) || spec.experts.count == 0) continue;
    std::vector<std::string> paths(spec.experts.count);
    for (int expert = 0; expert < spec.experts.count; ++expert)
      paths[expert] = replace_all(
          path, in_experts, fmt::format("{}.{}.{}", names.experts, expert, projection_name(spec, of_expert)));
    return paths;
  }
  return {projection_name(spec, Module::kOutput).starts_with("self_attn")
              ? replace_all(path, ".attn.", ".self_attn.")
              : path};
}

// The part of a module's path that follows its layer's number.
std::string within_layer(const std::string& path) {
  const size_t number = path.find_first_of("0123456789");
  return number == path.npos ? path : path.substr(path.find('.', number) + 1);
}

StoredTensor matrix_of(const StoredTensor& stacked, size_t index, size_t count) {
  if (count == 1) return stacked;
  if (stacked.shape.size() != 3 || (stacked.shape[0] != 1 && std::cmp_not_equal(stacked.shape[0], count)))
    throw InputError(fmt::format("tensor {} must stack 1 or {} matrices", in_quotes(stacked.name), count));
  const size_t bytes = stacked.bytes.size() / stacked.shape[0];
  return {stacked.name,
          stacked.dtype,
          {stacked.shape[1], stacked.shape[2]},
          stacked.bytes.subspan(index % stacked.shape[0] * bytes, bytes)};
}

}  // namespace

void translate_tinker(const ModelSpec& spec, SavedAdapter& saved) {
  const auto has_own_name = [&](const StoredTensor& tensor) {
    const auto has = [&](const char* part) { return tensor.name.find(part) != std::string::npos; };
    return has(".unembed_tokens.") || has(".mlp.w1.") || has(".mlp.w2.") || has(".mlp.w3.") ||
           has(".mlp.experts.w") || has(".linear_attn.in_proj_q.") ||
           (has(".attn.") && has("_proj.") &&
            projection_name(spec, Module::kOutput).starts_with("self_attn"));
  };
  if (std::ranges::none_of(saved.tensors, has_own_name)) return;
  const Json& config = saved.config;
  for (std::string& warning : check_features(config, saved.ignore_unknown_keys))
    saved.warnings.push_back(std::move(warning));
  for (const char* key : {"rank_pattern", "alpha_pattern", "use_dora", "lora_bias", "modules_to_save"}) {
    if (config.is_set(key)) throw InputError(fmt::format("{} is not supported with Tinker's names", key));
  }
  std::vector<StoredTensor> tensors;
  std::set<std::string> targets;
  for (const StoredTensor& tensor : saved.tensors) {
    const TensorName name = parse_tensor_name(tensor.name);
    if (name.role != TensorRole::kLoraA && name.role != TensorRole::kLoraB)
      throw InputError(
          fmt::format("tensor {} is no LoRA matrix, as all of Tinker's are", in_quotes(tensor.name)));
    const std::vector<std::string> paths = paths_for(spec, name.path);
    for (size_t i = 0; i < paths.size(); ++i) {
      tensors.push_back(matrix_of(tensor, i, paths.size()));
      tensors.back().name =
          paths[i] + (name.role == TensorRole::kLoraA ? ".lora_A.weight" : ".lora_B.weight");
      targets.insert(printable_json(within_layer(paths[i])));
    }
  }
  saved.tensors = std::move(tensors);
  saved.config = Json::parse_any(
      fmt::format(R"({{"peft_type":"LORA","r":{},"lora_alpha":{},"use_rslora":{},"target_modules":[{}]}})",
                  config.number("r").value_or(8), config.number("lora_alpha").value_or(8),
                  config.flag("use_rslora"), fmt::join(targets, ",")));
}

}  // namespace lorafleet::model
