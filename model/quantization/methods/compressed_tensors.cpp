// The config of compressed-tensors, which llm-compressor writes.
#include <fmt/format.h>

#include <map>

#include "model/quantization/method.h"

namespace lorafleet::model {
namespace {

constexpr std::string_view kPatternMark = "re:";
constexpr std::string_view kPackedFormat = "pack-quantized";

Coding coding_of(const Json& weights) {
  require_one_of(weights, "type", {"int", "float"});
  const Json& bits = weights.at("num_bits");
  if (lowercase_text(weights, "type") != "float") return integers_of(bits);
  if (bits.as_number() != 8) bits.refuse("8 for floats");
  return Coding::kFp8;
}

// `stated_in` is the object whose `format` holds for these weights.
Storage storage_of(const Json& weights, const Json& stated_in) {
  require_one_of(stated_in, "format", {kPackedFormat, "float-quantized", "int-quantized", "naive-quantized"});
  require_one_of(weights, "strategy", {"tensor", "channel", "group", "block"});
  refuse_if_set(weights, "dynamic", "weights without stored scales");
  const bool packed = lowercase_text(stated_in, "format") == kPackedFormat;
  Storage storage{.packing = packed ? Packing::kRows : Packing::kBytes,
                  .format = {coding_of(weights)},
                  .asymmetric = !weights.flag("symmetric", true)};
  if (storage.format.coding == (packed ? Coding::kFp8 : Coding::kInt4))
    stated_in.at("format").refuse(packed ? "float-quantized for floats" : "pack-quantized for 4 bits");
  if (storage.format.coding == Coding::kFp8 && storage.asymmetric)
    weights.at("symmetric").refuse("true for floats");
  if (weights.is_set("scale_dtype"))
    require_one_of(weights, "scale_dtype", {"torch.float32", "torch.bfloat16", "torch.float16"});

  if (lowercase_text(weights, "strategy") == "block") {
    read_block(weights.at("block_structure"), storage);
  } else if (const Json* size = weights.get("group_size"); size != nullptr) {
    storage.format.group = group_of(*size);
  }
  if (weights.is_set("actorder") && storage.format.group > 0) {
    // "weight" and "static" change only the order in which the weights were rounded.
    const bool is_flag = weights.at("actorder").kind() == Json::Kind::kBool;
    const std::string order = is_flag ? "group" : lowercase_text(weights, "actorder");
    storage.act_order = order == "group" || order == "dynamic";
  }
  return storage;
}

// Float if the group quantizes only activations.
Storage group_storage(const Json& group, const Json& config) {
  const Json* weights = group.get("weights");
  if (weights == nullptr) return {};
  return storage_of(*weights, group.is_set("format") ? group : config);
}

void refuse_extras(const Json& config) {
  refuse_if_set(config, "transform_config", "transforms");
  refuse_if_set(config, "moe_sparsity_config", "pruned experts");
  // A dense one only notes that the weights have zeros.
  if (config.is_set("sparsity_config") && lowercase_text(config.at("sparsity_config"), "format") != "dense")
    throw InputError(fmt::format("sparse weights are not supported: the format of sparsity_config is {}",
                                 config.at("sparsity_config").at("format").shown()));
}

void add_target(LayerRules& rules, std::string_view key, const std::string& target,
                const Storage& storage = {}) {
  if (target.starts_with(kPatternMark))
    return rules.add_pattern(key, target.substr(kPatternMark.size()), storage);
  // Only a whole path names a module, so neither "mlp" nor "model.layers.0" names anything linear.
  rules.add_path(target, storage);
}

}  // namespace

Method read_compressed_tensors(const Json& config) {
  refuse_extras(config);
  Method method{.name = "compressed-tensors", .layers = false};
  std::map<std::string, Storage> targets;  // The library tries patterns in alphabetical order.
  if (const Json* groups = config.get("config_groups"); groups != nullptr) {
    for (const Json& group : groups->as_members()) {
      within(in_quotes(group.key()), [&] {
        const Storage storage = group_storage(group, config);
        if (!method.usual.format.quantized()) method.usual = storage;
        for (const Json& target : group.at("targets").as_list()) {
          const std::string& text = target.as_text();
          if (storage.format.quantized() &&
              (text == "Embedding" || text.find("embed_tokens") != std::string::npos))
            throw InputError(
                fmt::format("quantized embeddings are not supported: a target is {}", target.shown()));
          targets[text] = storage;
        }
      });
    }
  }
  for (const auto& [target, storage] : targets) add_target(method.overrides, "targets", target, storage);
  if (const auto linear = targets.find("Linear");
      linear != targets.end() && linear->second.format.quantized()) {
    method.usual = linear->second;
    method.layers = true;
    method.head = true;
  }
  if (const Json* ignored = config.get("ignore"); ignored != nullptr) {
    for (const Json& target : ignored->as_list()) add_target(method.skipped, "ignore", target.as_text());
  }
  return method;
}

}  // namespace lorafleet::model
