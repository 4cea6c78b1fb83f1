// Follows mlx-lm's load_adapters, but refuses where that would drop a tensor or leave one at its first value.
#include "adapter/import/mlx.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "adapter/import/to_peft.h"
#include "model/family.h"

namespace lorafleet::model {
namespace {

constexpr int kMaxRank = 1 << 16;
constexpr int kMaxInt = std::numeric_limits<int>::max();

bool is_dora(const Json& config) {
  const std::string type = config.text("fine_tune_type").value_or(config.flag("use_dora") ? "dora" : "lora");
  if (type == "full") {
    throw InputError(
        "an mlx-lm run with fine_tune_type \"full\" is no LoRA adapter; make a model of it with mlx_lm.fuse");
  }
  if (type != "lora" && type != "dora") config.at("fine_tune_type").refuse("\"lora\" or \"dora\"");
  return type == "dora";
}

class MlxReader {
 public:
  MlxReader(const ModelSpec& spec, const MlxConfig& config, std::span<const StoredTensor> tensors,
            Buffers& buffers)
      : spec_(spec),
        names_(family_named(spec.family).names),
        config_(config),
        translation_(config.lora_rank, config.scale, buffers) {
    for (const StoredTensor& tensor : tensors) unused_[tensor.name] = &tensor;
  }

  SavedAdapter read() {
    // Which modules mlx-lm adapts by default depends on its version, so without `keys` the tensors tell.
    keys_ = config_.keys ? *config_.keys : keys_of_tensors();
    idle_keys_ = keys_;
    for (const StoredLinear& linear : stored_linears(spec_)) {
      const bool is_adapted = linear.is_head() ? !spec_.tied_head && selects(linear.path)
                                               : selects(mlx_path(linear.path)) || selects_in_layer(linear);
      if (is_adapted) add_linear(linear);
    }
    add_token_embedding();
    if (!unused_.empty()) {
      throw InputError(
          fmt::format("tensor {} is not one that fine_tune_type, num_layers and keys select in this {} model "
                      "of {} layers; "
                      "was the adapter trained on another?",
                      in_quotes(unused_.begin()->first), spec_.family, spec_.layer_count()));
    }
    std::vector<std::string> warnings;
    if (!idle_keys_.empty())
      warnings.push_back(
          fmt::format("keys names {}, which this model lacks", in_quotes(*idle_keys_.begin())));
    return translation_.finish(config_.trained_on, std::move(warnings));
  }

 private:
  // mlx-lm calls every family's body "model".
  std::string mlx_path(const std::string& path) const {
    return path == kHeadName ? path : "model" + path.substr(names_.body.size());
  }

  std::string path_in_layer(const StoredLinear& linear) const {
    return linear.path.substr(layer_path(names_, linear.layer, "").size());
  }

  std::set<std::string> keys_of_tensors() const {
    std::set<std::string> keys;
    for (const StoredLinear& linear : stored_linears(spec_)) {
      if (unused_.contains(mlx_path(linear.path) + ".lora_a"))
        keys.insert(linear.is_head() ? linear.path : path_in_layer(linear));
    }
    return keys;
  }

  bool selects(const std::string& key) {
    idle_keys_.erase(key);
    return keys_.contains(key);
  }

  bool selects_in_layer(const StoredLinear& linear) {
    return selects(path_in_layer(linear)) && linear.layer >= config_.first_layer;
  }

  TensorView take(const std::string& path, std::string_view part, const Shape& shape) {
    const std::string name = fmt::format("{}.{}", mlx_path(path), part);
    const auto found = unused_.extract(name);
    if (found.empty()) {
      throw InputError(fmt::format(
          "tensor {} is missing, though num_layers and keys select it in this {} model of {} layers; was the "
          "adapter trained on another?",
          in_quotes(name), spec_.family, spec_.layer_count()));
    }
    return found.mapped()->view(shape);
  }

  LoraMatrices take_lora(const std::string& path, int64_t in, int64_t out) {
    return {take(path, "lora_a", {in, config_.lora_rank}).transposed(),
            take(path, "lora_b", {config_.lora_rank, out}).transposed()};
  }

  void add_linear(const StoredLinear& linear) {
    translation_.add_linear(linear.path, take_lora(linear.path, linear.in, linear.out));
    if (config_.is_dora) translation_.add_magnitude(linear.path, take(linear.path, "m", {linear.out}));
  }

  void add_token_embedding() {
    const std::string path = body_path(names_, names_.token_embedding);
    if (!selects(mlx_path(path))) return;
    if (config_.is_dora)
      throw InputError(
          "mlx-lm's DoRA on an embedding, which has a magnitude for each token, is not supported");
    const LoraMatrices lora = take_lora(path, spec_.vocab, spec_.hidden);
    translation_.add_embedding(path, lora);
    // Unlike PEFT, mlx-lm computes a tied head with the adapted embedding.
    if (spec_.tied_head)
      translation_.add_linear(std::string(kHeadName), {lora.b.transposed(), lora.a.transposed()});
  }

  const ModelSpec& spec_;
  const WeightNames& names_;
  const MlxConfig& config_;
  Translation translation_;
  std::map<std::string, const StoredTensor*> unused_;
  std::set<std::string> keys_;
  std::set<std::string> idle_keys_;  // Those that no module has asked for.
};

}  // namespace

bool is_mlx_config(const Json& config) {
  return config.get("peft_type") == nullptr &&
         (config.is_set("lora_parameters") || config.is_set("fine_tune_type"));
}

MlxConfig read_mlx_config(const Json& config, const ModelSpec& spec) {
  MlxConfig read{.is_dora = is_dora(config), .trained_on = config.text("model").value_or("")};
  const Json& lora = config.at("lora_parameters");
  for (const Json& member : lora.as_members()) {
    constexpr std::array kKnown = {"rank", "scale", "keys", "dropout", "alpha"};
    if (member.is_set() && std::ranges::find(kKnown, member.key()) == kKnown.end()) {
      throw InputError(fmt::format("the key {} of lora_parameters is unknown, and may change the result",
                                   in_quotes(member.key())));
    }
  }
  read.lora_rank = static_cast<int>(lora.at("rank").as_integer(1, kMaxRank));
  read.scale = lora.at("scale").as_number();
  if (std::abs(read.scale) > 1e20) lora.at("scale").refuse("a number that float32 can hold");
  if (const Json* keys = lora.get("keys")) {
    read.keys.emplace();
    for (const Json& key : keys->as_list()) read.keys->insert(key.as_text());
  }

  const bool is_early = config.get("num_layers") == nullptr && config.get("lora_layers") != nullptr;
  if (is_early && lora.number("alpha").value_or(read.lora_rank) != read.lora_rank) {
    throw InputError(
        "some versions of mlx-lm that wrote lora_layers multiplied scale by alpha / rank, and some did not; "
        "put "
        "the factor that training used in scale, and remove alpha");
  }
  const int64_t layers = config.at(is_early ? "lora_layers" : "num_layers").as_integer(-kMaxInt, kMaxInt);
  read.first_layer = layers > 0 ? std::max(spec.layer_count() - static_cast<int>(layers), 0) : 0;
  return read;
}

SavedAdapter translate_mlx(const ModelSpec& spec, const MlxConfig& config,
                           std::span<const StoredTensor> tensors, Buffers& buffers) {
  return MlxReader(spec, config, tensors, buffers).read();
}

}  // namespace lorafleet::model
