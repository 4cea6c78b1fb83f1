// The rows that a step's operations hand to each other.
#pragma once

#include <map>
#include <memory>

#include "kernels/backend.h"

namespace lorafleet::worker {

// Rows that a model has no use for are null.
class Activations {
 public:
  using Rows = std::unique_ptr<kernels::Rows>;

  // `spec` is the rank's own.
  Activations(kernels::Backend& backend, const model::ModelSpec& spec);

  // Where a linear layer leaves its result, unless that goes to the residual, the routes or the logits.
  kernels::Rows* out_of(model::Linear linear) const { return outputs_.at(linear).get(); }
  // What a linear layer reads of attention or of a delta net.
  kernels::Rows* mixed_for(model::Linear output) const { return mixed_.at(output).get(); }

  // [rows, hidden]
  Rows residual;
  Rows normed;
  Rows part;    // What a part of a layer adds to the residual, where that is normed first.
  Rows beside;  // The shared expert's result, or the sum of an MLP's and the experts'.

  Rows gates;        // Of attention.
  Rows looked_up;    // [rows, layers × layer_input]
  Rows gated_input;  // [rows, layer_input]
  Rows features;     // [rows, hidden]: what images add to the residual.
  Rows is_text;      // [rows, 1]
  Rows selected;     // [logit rows, hidden]
  Rows logits;       // [logit rows, max_vocab]

 private:
  std::map<model::Linear, Rows> outputs_;
  std::map<model::Linear, Rows> mixed_;
};

}  // namespace lorafleet::worker
