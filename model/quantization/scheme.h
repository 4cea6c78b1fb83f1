// Which linear layers of a model are quantized, and how.
#pragma once

#include <map>
#include <string>

#include "base/json.h"
#include "config/settings.h"
#include "model/quantization/storage.h"
#include "model/spec.h"

namespace lorafleet::model {

// AutoGPTQ wrote its settings there before config.json had a place for them.
inline constexpr const char* kQuantizeConfigFile = "quantize_config.json";
inline constexpr const char* kModelOptConfigFile = "hf_quant_config.json";

class QuantizationScheme {
 public:
  QuantizationScheme(const Storage& usual, std::map<std::string, Storage> others)
      : usual_(usual), others_(std::move(others)) {}

  // The config's word on a StoredLinear.
  const Storage& stated(const std::string& path) const {
    const auto found = others_.find(path);
    return found == others_.end() ? usual_ : found->second;
  }
  // How to read a layer whose tensors are quantized. Writers differ in how they match names, so the config
  // may seem to leave such a layer float.
  const Storage& stored(const std::string& path) const {
    return stated(path).format.quantized() ? stated(path) : usual_;
  }

 private:
  Storage usual_;
  std::map<std::string, Storage> others_;
};

// For a `spec` that lacks nothing else. `settings` are a quantization_config, which is of `method` unless it
// has a quant_method. Throws InputError, naming the method or the setting that cannot be computed.
Quantization read_quantization(const Json& settings, std::string_view method, const ModelSpec& spec);

// For --quantization: all linear layers but kKvUp, the head and the narrow ones, such as routers. Throws
// InputError if the checkpoint is quantized already.
void round_at_load(ModelSpec& spec, config::Rounding rounding);

// Throws InputError if a group of inputs would lie on two ranks, naming the numbers of ranks that would do.
void check_groups(const ModelSpec& spec, int tp_ranks, bool whole_experts = false);

// Throws InputError if the base is quantized.
void check_mergeable(const ModelSpec& spec);

}  // namespace lorafleet::model
