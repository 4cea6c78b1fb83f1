// For E experts and the rank r, a fused lora_A is [E × r, in], expert after expert, and lora_B is [out, r ×
// E], with the experts' columns interleaved. Before PEFT 0.19.1, `in` and `out` were the other way round.
#include "adapter/peft/experts.h"

#include <fmt/format.h>

#include <array>
#include <charconv>

namespace lorafleet::model {
namespace {

struct FusedParameter {
  Linear linear = Linear::kExpertGateUp;
  std::vector<std::string> paths;
};

std::string fused_path(const WeightNames& names, int layer, std::string_view name) {
  return loaded_path(names, layer_path(names, layer, fmt::format("{}.{}", names.experts, name)));
}

// In the order in which PEFT wraps them.
std::vector<FusedParameter> selected_in(const WeightNames& names, int layer, const SavedExperts& saved,
                                        const Targeting& targeting) {
  std::vector<FusedParameter> selected;
  for (const auto& [linear, name] :
       {std::pair(Linear::kExpertGateUp, kFusedGateUpName), std::pair(Linear::kExpertDown, kFusedDownName)}) {
    FusedParameter parameter = {linear, {fused_path(names, layer, name)}};
    if (!saved.trained_path.empty())
      parameter.paths.push_back(fmt::format("{}.{}", saved.trained_path, name));
    if (targeting.selects_parameter(parameter.paths)) selected.push_back(std::move(parameter));
  }
  return selected;
}

void refuse_unselected(const SavedPair& pair) {
  const StoredTensor* tensor = pair.a != nullptr ? pair.a : pair.b;
  if (tensor == nullptr) return;
  throw InputError(fmt::format("tensor {} is for a parameter that target_parameters does not select",
                               in_quotes(tensor->name)));
}

// The shapes cannot tell for a square matrix.
bool is_from_before_the_swap(const Json& config, const FusedParameter& parameter) {
  const std::string version = config.text("peft_version").value_or("");
  std::array<int, 3> numbers = {};
  const char* next = version.data();
  const char* const end = next + version.size();
  // The builds on the way to 0.19.1 went both ways.
  bool is_known = !version.starts_with("0.19.1.dev");
  for (int& number : numbers) {
    const auto [rest, error] = std::from_chars(next, end, number);
    is_known = is_known && error == std::errc();
    next = rest == end ? end : rest + 1;
  }
  if (is_known) return numbers < std::array{0, 19, 1};
  throw InputError(
      fmt::format("{} is square, so its LoRA can be read two ways, which differ before and from PEFT 0.19.1; "
                  "set peft_version to the release that trained the adapter",
                  parameter.paths.front()));
}

class FusedReader {
 public:
  FusedReader(Adapter& adapter, const ModelSpec& spec, const Json& config, const Targeting& targeting)
      : adapter_(adapter), spec_(spec), config_(config), targeting_(targeting) {}

  bool add(int layer, const FusedParameter& parameter, const SavedPair& pair) {
    if (pair.a == nullptr || pair.b == nullptr) {
      throw InputError(fmt::format("target_parameters selects {}, but the tensor lora_{} for it is missing",
                                   parameter.paths.front(), pair.a == nullptr ? 'A' : 'B'));
    }
    const std::span<const Module> modules = modules_of(spec_, parameter.linear);
    const auto [in, module_out] = shape_of(spec_, modules.front());
    const int64_t out = module_out * std::ssize(modules);
    const int lora_rank = targeting_.lora_rank(parameter.paths);
    const int64_t count = spec_.experts.count;
    // Such experts are held transposed, for which PEFT has always had today's order.
    const bool interleaved = family_named(spec_.family).names.expert_storage == ExpertStorage::kInterleaved;
    const bool swapped = in == out ? !interleaved && is_from_before_the_swap(config_, parameter)
                                   : pair.a->shape == Shape{count * lora_rank, out};
    const auto place =
        fmt::format("{} with {} experts and the rank {}", parameter.paths.front(), count, lora_rank);
    const TensorView a = within(place, [&] { return pair.a->view({count * lora_rank, swapped ? out : in}); });
    const TensorView b = within(place, [&] { return pair.b->view({swapped ? in : out, count * lora_rank}); });
    const float scale = targeting_.scale(parameter.paths, lora_rank);

    for (int expert = 0; expert < count; ++expert) {
      LoraMatrices own = {a.slice({int64_t{expert} * lora_rank, lora_rank}, {0, a.cols}),
                          b.slice({0, b.rows}, {expert, 1})};
      own.b.cols = lora_rank;
      own.b.col_stride = count;
      if (swapped) own = {own.b.transposed(), own.a.transposed()};
      for (int64_t part = 0; part < std::ssize(modules); ++part) {
        adapter_.targets.push_back({layer, modules[part], lora_rank, scale, expert});
        TensorView outputs =
            own.b.slice({interleaved ? part : part * module_out, module_out}, {0, lora_rank});
        if (interleaved) outputs.row_stride *= std::ssize(modules);
        adapter_.matrices.push_back({own.a, outputs});
      }
    }
    const bool a_is_set = check_weights(a, *pair.a);
    const bool b_is_set = check_weights(b, *pair.b);
    return a_is_set && b_is_set && scale != 0;
  }

 private:
  Adapter& adapter_;
  const ModelSpec& spec_;
  const Json& config_;
  const Targeting& targeting_;
};

}  // namespace

void check_expert(const SavedModule& module, const Json& config) {
  if (module.is_saved || module.weight.plain || module.weight.wrapped || module.weight.copy)
    throw InputError(
        fmt::format("replacing the weights of experts, such as {}, is not supported", module.path()));
  for (const std::string_view flag : {"use_dora", "lora_bias"}) {
    if (module.has_lora && config.flag(flag))
      throw InputError(fmt::format("{} on experts, such as {}, is not supported", flag, module.path()));
  }
}

bool add_fused_experts(Adapter& adapter, const ModelSpec& spec, const Inventory& inventory,
                       const Json& config, const Targeting& targeting) {
  const WeightNames& names = family_named(spec.family).names;
  FusedReader reader(adapter, spec, config, targeting);
  bool has_effect = false;
  for (int layer = 0; layer < spec.layer_count(); ++layer) {
    if (!spec.layers[layer].has_experts()) continue;
    const auto found = inventory.fused.find(layer);
    const SavedExperts saved = found != inventory.fused.end() ? found->second : SavedExperts{};
    const std::vector<FusedParameter> selected = selected_in(names, layer, saved, targeting);
    if (selected.size() < 2) refuse_unselected(saved.inner);
    if (selected.empty()) {
      refuse_unselected(saved.outer);
      continue;
    }
    if (inventory.by_expert)
      throw InputError(
          fmt::format("target_parameters selects {}, but the adapter has tensors for single experts",
                      selected.front().paths.front()));
    if (selected.size() == 2) has_effect |= reader.add(layer, selected.front(), saved.inner);
    has_effect |= reader.add(layer, selected.back(), saved.outer);
  }
  return has_effect;
}

std::vector<std::string> fused_paths(const ModelSpec& spec) {
  const WeightNames& names = family_named(spec.family).names;
  std::vector<std::string> paths;
  for (int layer = 0; layer < spec.layer_count(); ++layer) {
    if (!spec.layers[layer].has_experts()) continue;
    for (const std::string_view name : {kFusedGateUpName, kFusedDownName})
      paths.push_back(fused_path(names, layer, name));
  }
  return paths;
}

}  // namespace lorafleet::model
