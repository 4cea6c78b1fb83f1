// Where llama.cpp's converter puts a model's weights, and in what order.
#pragma once

#include <functional>

#include "model/spec.h"

namespace lorafleet::model {

// One module's weight. Experts lie one after another in their tensor.
struct GgufPlace {
  std::string name;  // Without .weight or .bias. Empty if GGUF has none for the module.
  int64_t in = 0;
  int64_t stored_rows = 0;    // Of the tensor, or of one expert in it. It may hold other modules too.
  std::vector<int32_t> rows;  // For each of the module's outputs, its row there.
  std::vector<int32_t> runs;  // The same for equal runs of its inputs; empty if they are in order.
};

using HasGgufModule = std::function<bool(const std::string& name)>;

GgufPlace plain_place(std::string name, int64_t rows, int64_t in);  // A whole tensor, in order.
GgufPlace gguf_place(const ModelSpec& spec, int layer, Module module, const HasGgufModule& has);
std::string gguf_norm_name(const ModelSpec& spec, int layer, NormSite site, const HasGgufModule& has);
std::string in_gguf_layer(int layer, std::string_view name);
// For each of a delta net's value heads, and each of its `width` rows, where that lies.
std::vector<int32_t> gguf_value_rows(const ModelSpec& spec, int layer, int width, const HasGgufModule& has);

}  // namespace lorafleet::model
