// The configs of GPTQ and AWQ, and of AutoRound, which packs as either of them does.
#include <fmt/format.h>

#include "model/quantization/method.h"

namespace lorafleet::model {
namespace {

constexpr WeightFormat kUnstatedFormat = {Coding::kInt4, 128};
constexpr int kFloatBits = 16;

// `storage` with what `settings` say, for the whole model or for some layers.
Storage with_settings(Storage storage, const Json& settings) {
  if (const Json* bits = settings.get("bits"); bits != nullptr) {
    if (bits->as_number() >= kFloatBits) return {};
    storage.format.coding = integers_of(*bits);
    if (storage.packing == Packing::kAwq && storage.format.coding != Coding::kInt4) bits->refuse("4 for AWQ");
  }
  require_one_of(settings, "data_type", {"int", "int_sym", "int_asym"});
  require_one_of(settings, "pack_dtype", {"int32"});
  if (const Json* size = settings.get("group_size"); size != nullptr) storage.format.group = group_of(*size);
  storage.act_order = storage.packing == Packing::kGptq && storage.format.group > 0 &&
                      settings.flag("desc_act", storage.act_order);
  return storage;
}

// GPTQModel's patterns: "-:" opens one whose layers stay float, and "+:" may open any other.
void read_dynamic(const Json& dynamic, Method& method) {
  for (const Json& entry : dynamic.as_members()) {
    const std::string_view text = entry.key();
    const bool skips = text.starts_with("-:");
    const Storage storage =
        skips ? Storage{} : within(in_quotes(text), [&] { return with_settings(method.usual, entry); });
    method.overrides.add_pattern(dynamic.key(), text.substr(skips || text.starts_with("+:") ? 2 : 0),
                                 storage);
  }
}

Method read_packed(const Json& config, std::string name, Packing packing, bool zeros_less_one) {
  for (const std::string_view key : {"rotation", "rotation_config", "spinquant_config"})
    refuse_if_set(config, key, "rotated weights");
  refuse_if_set(config, "adapter", "adapters that correct the quantization");
  const Storage unstated = {
      .packing = packing, .format = kUnstatedFormat, .asymmetric = true, .zeros_less_one = zeros_less_one};
  Method method{
      .name = std::move(name), .usual = with_settings(unstated, config), .head = config.flag("lm_head")};
  if (!method.usual.format.quantized()) config.at("bits").refuse("4 or 8");
  method.skipped.add_all(config.get("modules_to_not_convert"));
  for (const std::string_view key : {"block_name_to_quantize", "modules_in_block_to_quantize"})
    method.required.emplace_back().add_all(config.get(key));
  if (const Json* dynamic = config.get("dynamic"); dynamic != nullptr)
    within(dynamic->key(), [&] { read_dynamic(*dynamic, method); });
  return method;
}

}  // namespace

Method read_gptq(const Json& config) {
  refuse_if_set(config, "is_marlin_format", "weights in Marlin's order");
  require_one_of(config, "checkpoint_format", {"gptq", "gptq_v2"});
  require_one_of(config, "format", {"gptq", "gptq_v2"});
  const std::string_view key = config.is_set("checkpoint_format") ? "checkpoint_format" : "format";
  return read_packed(config, "GPTQ", Packing::kGptq, lowercase_text(config, key) != "gptq_v2");
}

Method read_awq(const Json& config) {
  for (const std::string_view key : {"version", "format", "checkpoint_format"})
    require_one_of(config, key, {"gemm"});
  if (lowercase_text(config, "backend") == "llm-awq") refuse_if_set(config, "backend", "llm-awq's weights");
  return read_packed(config, "AWQ", Packing::kAwq, false);
}

Method read_auto_round(const Json& config) {
  // Early versions name the packing in `backend`.
  const bool is_early = !config.is_set("packing_format") && lowercase_text(config, "backend") != "auto";
  const std::string_view key = is_early ? "backend" : "packing_format";
  require_one_of(config, key,
                 {"auto_round", "auto_round:auto_gptq", "auto_round:gptq", "auto_round:gptqmodel",
                  "auto_round:auto_awq", "auto_round:awq"});
  const std::string packing = lowercase_text(config, key);
  Method method = read_packed(config, "AutoRound", packing.ends_with("awq") ? Packing::kAwq : Packing::kGptq,
                              packing.empty() || packing.ends_with("gptq"));
  const Json* extra = config.get("extra_config");
  if (extra == nullptr) return method;
  for (const Json& entry : extra->as_members()) {
    const std::string place = fmt::format("{}: {}", extra->key(), in_quotes(entry.key()));
    method.overrides.add_either(extra->key(), entry.key(),
                                within(place, [&] { return with_settings(method.usual, entry); }));
  }
  return method;
}

}  // namespace lorafleet::model
