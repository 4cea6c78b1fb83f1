// The configs of checkpoints with small floats: transformers', DeepSeek's, AutoFP8's, FBGEMM's and ModelOpt's
// FP8, and MXFP4.
#include "model/quantization/method.h"

namespace lorafleet::model {

Method read_fbgemm_fp8(const Json& config) {
  Method method{.usual = {.packing = Packing::kBytes, .format = {Coding::kFp8}}};
  method.skipped.add_all(config.get("modules_to_not_convert"));
  return method;
}

Method read_fp8(const Json& config) {
  require_one_of(config, "fmt", {"e4m3"});
  require_one_of(config, "format", {"e4m3", "float8_e4m3fn"});
  require_one_of(config, "scale_fmt", {"float", "ue8m0"});
  refuse_if_set(config, "weight_scale_semantics", "GPTQModel's FP8 scales");
  refuse_if_set(config, "modules_to_convert", "quantized modules other than linear layers");
  Method method = read_fbgemm_fp8(config);
  method.skipped.add_all(config.get("ignored_layers"));
  if (const Json* block = config.get("weight_block_size"); block != nullptr) read_block(*block, method.usual);
  return method;
}

// Its own file has the settings under `quantization`, and config.json has them at the top.
Method read_modelopt(const Json& config) {
  const Json& settings = config.is_set("quantization") ? config.at("quantization") : config;
  settings.at("quant_algo");  // Throws if it is missing.
  require_one_of(settings, "quant_algo", {"fp8", "fp8_per_channel_per_token"});
  Method method{.name = "ModelOpt", .usual = {.packing = Packing::kBytes, .format = {Coding::kFp8}}};
  for (const char* key : {"exclude_modules", "ignore"}) {
    for (const Json& glob : settings.is_set(key) ? settings.at(key).as_list() : std::span<const Json>()) {
      std::string pattern;
      for (const char c : glob.as_text()) pattern += c == '*' ? ".*" : c == '.' ? "\\." : std::string(1, c);
      method.skipped.add_pattern(key, pattern + "$");
    }
  }
  return method;
}

// transformers converts the experts alone, whatever modules_to_not_convert leaves out.
Method read_mxfp4(const Json& /*config*/) {
  Method method{.usual = {.packing = Packing::kMxBlocks, .format = {Coding::kFp4, kMxBlockInputs}}};
  method.required.emplace_back().add_name("experts");
  return method;
}

}  // namespace lorafleet::model
