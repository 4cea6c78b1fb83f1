// Reads what an adapter puts in place of the base's weights: whole tensors, tokens' rows, and a vocabulary.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "adapter/peft/selection.h"

namespace lorafleet::model {

// Without mere copies of the base's. A weight has the shape that SavedModule describes.
struct Replacement {
  std::optional<TensorView> weight;
  std::optional<TensorView> bias;
  TokenRows rows;
};

// Tensors that the files lack, and that had to be put together.
using BuiltTensors = std::deque<std::vector<std::byte>>;

// Sets the rows of the head and of the token embedding to the adapter's vocabulary, and returns its size.
// Throws InputError if that is out of bounds.
int settle_vocab(Inventory& inventory, int max_extra_vocab);

class ReplacementReader {
 public:
  // All of these outlive the reader.
  ReplacementReader(Inventory& inventory, const Json& config, const Ties& ties, const BaseWeights& base,
                    int base_vocab, BuiltTensors& built);

  // Throws InputError for a tensor that is missing, at odds with another, or one that PEFT would ignore.
  Replacement read(const SavedModule& module);
  std::vector<std::string> warnings() const;

 private:
  // Where a parameter's tensors go: into the module's private copy, and into the base's own parameter.
  struct Written {
    const StoredTensor* copy = nullptr;
    const StoredTensor* base = nullptr;
  };

  Written written(const SavedModule& module, Parameter parameter) const;
  const StoredTensor* source_of(const SavedModule& module, Parameter parameter) const;
  std::optional<TensorView> read_whole(const SavedModule& module, Parameter parameter);
  TokenRows read_rows(const SavedModule& module);
  TensorView resized_from_base(const SavedModule& end);
  const SavedModule& other_end(const SavedModule& end) const { return &end == &head_ ? embedding_ : head_; }

  const SavedModule& embedding_;
  const SavedModule& head_;
  const std::string trained_biases_;  // The config's "bias".
  const Ties& ties_;
  const BaseWeights& base_;
  const int base_vocab_;
  BuiltTensors& built_;
  std::optional<TensorView> resized_tied_;
  // The first of each kind, for a warning.
  const StoredTensor* unannounced_ = nullptr;
  const StoredTensor* rounded_ = nullptr;
  const SavedModule* lacks_bias_ = nullptr;
};

}  // namespace lorafleet::model
