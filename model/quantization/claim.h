// Takes a quantized layer's tensors from a checkpoint.
#pragma once

#include <memory>

#include "model/family.h"
#include "model/quantization/checked_matrix.h"
#include "model/quantization/storage.h"
#include "model/unclaimed.h"

namespace lorafleet::model {

// Whether the layer at `path` has tensors that only a quantized one has.
bool is_stored_quantized(const Unclaimed& tensors, const std::string& path);

// Throws InputError, naming a tensor that is missing or does not fit `storage`. It leaves the bias.
std::unique_ptr<CheckedMatrix> claim_quantized(Unclaimed& tensors, const StoredLinear& linear,
                                               const Storage& storage);

// AutoGPTQ gave every layer a bias. Throws InputError if the layer has one that is not all zeros.
void drop_zero_bias(Unclaimed& tensors, const StoredLinear& linear);

// The static scale of a layer's input, or the largest of its experts'; 0 if `name` is absent.
float take_input_scale(Unclaimed& tensors, const std::string& name);

// Whether it is a scale for activations or KV. Those that no layer takes are not needed.
bool quantizes_activations(std::string_view tensor_name);

}  // namespace lorafleet::model
