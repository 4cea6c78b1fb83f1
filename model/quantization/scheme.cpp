// Applies a method's rules to each linear layer of a model.
#include "model/quantization/scheme.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "model/family.h"
#include "model/quantization/method.h"
#include "model/sharding.h"

namespace lorafleet::model {
namespace {

constexpr int kInt4Group = 64;

Method read_method(const Json& settings, std::string_view unstated) {
  constexpr std::array<std::pair<std::string_view, Method (*)(const Json&)>, 13> kReaders = {{
      {"fp8", read_fp8},
      {"fbgemm_fp8", read_fbgemm_fp8},
      {"mxfp4", read_mxfp4},
      {"gptq", read_gptq},
      {"awq", read_awq},
      {"compressed-tensors", read_compressed_tensors},
      {"compressed_tensors", read_compressed_tensors},
      {"auto-round", read_auto_round},
      {"intel/auto-round", read_auto_round},
      {"modelopt", read_modelopt},
      {"bitsandbytes", read_bitsandbytes},
      {"paddle", read_paddle},
      {"gguf", read_gguf_types},
  }};
  if (settings.is_set("load_in_4bit") || settings.is_set("load_in_8bit")) unstated = "bitsandbytes";
  if (unstated.empty() && !paddle_packing_key(settings).empty()) unstated = "paddle";
  const std::string name =
      settings.is_set("quant_method") ? lowercase_text(settings, "quant_method") : std::string(unstated);
  for (const auto& [known, read] : kReaders) {
    if (name == known) return read(settings);
  }
  throw InputError(
      fmt::format("{}; these are supported: fp8, fbgemm_fp8, mxfp4, gptq, awq, compressed-tensors, "
                  "auto-round, modelopt, bitsandbytes",
                  name.empty() ? "quant_method is missing"
                               : fmt::format("the quant_method {} is not supported", in_quotes(name))));
}

// Their few outputs steer whole rows or heads, and no writer rounds them unless told to.
bool stays_float(Module module) {
  return module == Module::kRouter || module == Module::kSharedWeight || module == Module::kDeltaWrite ||
         module == Module::kDeltaDecay || module == Module::kDeltaFusedRates;
}

Storage storage_of(const Method& method, const ModelSpec& spec, const StoredLinear& linear) {
  if (method.storage_of) return method.storage_of(spec, linear);
  std::vector<std::string> paths = {linear.path};
  if (std::string loaded = loaded_path(family_named(spec.family).names, linear.path); loaded != linear.path)
    paths.push_back(std::move(loaded));
  if (spec.multimodal) std::ranges::copy(wrapped_paths(linear.path), std::back_inserter(paths));
  const auto find = [&](const LayerRules& rules) -> const Storage* {
    for (const std::string& path : paths) {
      if (const Storage* found = rules.find(path)) return found;
    }
    return nullptr;
  };
  if (find(method.skipped) != nullptr) return {};
  if (const Storage* own = find(method.overrides); own != nullptr) return *own;
  if (linear.is_head()) return method.head && !spec.tied_head ? method.usual : Storage{};
  const auto admits = [&](const LayerRules& rules) { return rules.empty() || find(rules) != nullptr; };
  const bool is_float = stays_float(linear.parts.front().module);
  return method.layers && !is_float && std::ranges::all_of(method.required, admits) ? method.usual
                                                                                    : Storage{};
}

int inputs_kept_together(const Storage& storage) {
  return std::max({1, storage.format.group, storage.rotation});
}

Quantization quantization_of(const Method& method, const ModelSpec& spec) {
  Quantization quantization{.embedding = method.embedding,
                            .changes_inputs = method.usual.smoothed || method.usual.rotation > 0};
  quantization.formats.resize(spec.layer_count());
  std::map<std::string, Storage> others;
  std::vector<std::string> kinds;
  for (const StoredLinear& linear : stored_linears(spec)) {
    const Storage storage = storage_of(method, spec, linear);
    if (storage != method.usual) others.emplace(linear.path, storage);
    if (!storage.format.quantized()) continue;
    if (std::string kind = describe(storage); std::ranges::count(kinds, kind) == 0)
      kinds.push_back(std::move(kind));
    if (linear.expert > 0) continue;
    for (const StoredLinear::Part& part : linear.parts)
      quantization.formats[linear.layer][static_cast<size_t>(part.module)] = storage.format;
  }
  if (!kinds.empty()) {
    quantization.description =
        fmt::format("{}{}{}", method.name, method.name.empty() ? "" : " with ", fmt::join(kinds, " and "));
  }
  quantization.scheme = std::make_shared<QuantizationScheme>(method.usual, std::move(others));
  return quantization;
}

}  // namespace

Quantization read_quantization(const Json& settings, std::string_view method, const ModelSpec& spec) {
  const Method read = read_method(settings, method);
  if (read.usual.packing == Packing::kMxBlocks && spec.experts.count == 0)
    throw InputError("the quant_method mxfp4 is for experts, and this model has none");
  if (read.usual.packing == Packing::kPaddle && spec.family != "ernie4_5")
    throw InputError(
        fmt::format("Paddle's packings are supported for ernie4_5, and not for {}", spec.family));
  return quantization_of(read, spec);
}

void round_at_load(ModelSpec& spec, config::Rounding rounding) {
  using enum config::Rounding;
  if (rounding == kNone) return;
  if (!spec.quantization.description.empty()) {
    throw InputError(fmt::format("--quantization is for float checkpoints; leave it out, as this one has {}",
                                 spec.quantization.description));
  }
  const WeightFormat format = rounding == kInt4
                                  ? WeightFormat{Coding::kInt4, kInt4Group}
                                  : WeightFormat{rounding == kFp8 ? Coding::kFp8 : Coding::kInt8};
  Method method{.usual = {.format = format}};
  // Back ends hold it as floats, so rounding it would save nothing.
  if (spec.latent.used()) method.skipped.add_name(std::string(projection_name(spec, Module::kKvUp)));
  spec.quantization = quantization_of(method, spec);
  spec.quantization.at_load = true;
}

void check_groups(const ModelSpec& spec, int tp_ranks, bool whole_experts) {
  if (!spec.quantization.scheme || tp_ranks == 1) return;
  // Each row has scales of its own once it is loaded, so only a split of the inputs can cut anything.
  const std::vector<StoredLinear> linears = stored_linears(spec);
  const auto first_cut = [&](int ranks) {
    return std::ranges::find_if(linears, [&](const StoredLinear& linear) {
      const Module module = linear.parts.front().module;
      if (ranks == 1 || !is_row_parallel(module) || (whole_experts && is_expert(module))) return false;
      const Storage& storage = spec.quantization.scheme->stated(linear.path);
      // gpt-oss's width would allow only two ranks, so its blocks are cut, at some cost in speed.
      if (storage.packing == Packing::kMxBlocks) return false;
      return !storage.act_order && linear.in / ranks % inputs_kept_together(storage) != 0;
    });
  };
  const auto cut = first_cut(tp_ranks);
  if (cut == linears.end()) return;
  std::vector<int> fitting;
  for (int count = 1; count <= kMaxTpRanks; ++count) {
    if (divides(spec, count) && first_cut(count) == linears.end()) fitting.push_back(count);
  }
  const Storage& storage = spec.quantization.scheme->stated(cut->path);
  throw InputError(fmt::format(
      "{} ranks would cut the {} size of {} ({}): each would hold {} of the {} inputs of {}; --tp can be {}",
      tp_ranks, storage.block_rows > 1 || storage.rotation > 0 ? "block" : "group",
      inputs_kept_together(storage), spec.quantization.description, cut->in / tp_ranks, cut->in, cut->path,
      fmt::join(fitting, ", ")));
}

void check_mergeable(const ModelSpec& spec) {
  if (spec.quantization.description.empty()) return;
  throw InputError(
      fmt::format("an adapter cannot be merged into quantized weights ({}), which would round it away; serve "
                  "it unmerged, or "
                  "merge it into the float base",
                  spec.quantization.description));
}

}  // namespace lorafleet::model
