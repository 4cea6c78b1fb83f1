// A checkpoint's tensors by their roles, as each kind of file is read into them.
#pragma once

#include <map>
#include <tuple>

#include "formats/safetensors.h"
#include "model/quantization/checked_matrix.h"
#include "model/spec.h"

namespace lorafleet::model {

struct Parameters {
  TensorView weight;
  TensorView bias;
  std::shared_ptr<const CheckedMatrix> quantized;  // What `weight` shows a part of, unless it is float.
};

struct CheckpointTensors {
  std::map<std::tuple<int, Module, int>, Parameters> linears;  // By layer, module and expert.
  std::map<std::pair<int, LayerTensor>, TensorView> layer_tensors;
  std::map<std::pair<int, NormSite>, Parameters> norms;
  Parameters token_embedding;
  TensorView position_embedding;
  Parameters layer_input_table;
  bool tied_head = false;
  std::vector<std::vector<std::span<const std::byte>>> layer_bytes;  // The parts of the files that each has.
  std::vector<std::shared_ptr<const void>> kept;                     // What else the views point into.
};

}  // namespace lorafleet::model
