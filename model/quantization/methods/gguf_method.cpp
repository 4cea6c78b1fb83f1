// The config that hub/gguf_folder.h writes, which gives each tensor's type.
#include "formats/gguf/blocks.h"
#include "model/gguf/places.h"
#include "model/quantization/method.h"

namespace lorafleet::model {

Method read_gguf_types(const Json& config) {
  if (config.get("types") == nullptr)
    throw InputError("for the quant_method gguf, give the .gguf file itself");
  std::map<std::string, WeightFormat> formats;
  for (const Json& type : config.at("types").as_members())
    formats[type.key()] = gguf_type(type.as_text()).format;
  Method method{
      .name = "GGUF", .usual = {.packing = Packing::kGguf}, .embedding = formats["token_embd.weight"]};
  method.storage_of = [formats](const ModelSpec& spec, const StoredLinear& linear) -> Storage {
    const auto has = [&](const std::string& name) { return formats.contains(name + ".weight"); };
    const std::string name = gguf_place(spec, linear.layer, linear.parts.front().module, has).name;
    return {.packing = Packing::kGguf, .format = has(name) ? formats.at(name + ".weight") : WeightFormat{}};
  };
  return method;
}

}  // namespace lorafleet::model
