// A base model's weight files, checked against its spec and addressed by role instead of by name.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "formats/safetensors.h"
#include "model/spec.h"

namespace lorafleet::model {

class Checkpoint {
 public:
  // Maps the files. Throws InputError, naming a cut file or a missing, unexplained or wrong-shaped tensor.
  // Only `part` may be asked for, and only its shards need exist.
  Checkpoint(const std::filesystem::path& folder, const ModelSpec& spec, WeightPart part = WeightPart::kAll);
  ~Checkpoint();

  // Views are whole (unsharded) and live as long as this object.
  TensorView weight(int layer, Module module, int expert = 0) const;  // [out, in], however it is stored.
  TensorView tensor(int layer, LayerTensor tensor) const;             // Its last dimension is the columns.
  TensorView bias(int layer, Module module) const;                    // [1, out], where the spec has one.
  TensorView norm_weight(int layer, NormSite site) const;
  TensorView norm_bias(int layer, NormSite site) const;  // NormKind::kLayer only.
  TensorView token_embedding() const;                    // [vocab, hidden]
  TensorView position_embedding() const;                 // [max_positions, hidden], without rotary positions.
  TensorView layer_input_table() const;  // [vocab, layers × layer_input], if the spec has such inputs.
  // What the files call a tensor; or `name` itself if they lack it.
  std::string stored_name(const std::string& name) const;
  TensorView classifier() const;  // [classes, hidden], of a base that is one.
  // Those of a multimodal model's towers, unchecked.
  std::span<const StoredTensor> tower_tensors() const;

  // Whether the head and the token embedding are one matrix. Ask this, not the spec: as in transformers, a
  // stored head that differs from the embedding wins over tie_word_embeddings.
  bool tied_head() const;

  // Gives the mapped pages read so far back to the system. Views stay valid.
  void release_pages() const;
  // The same for one layer, which leaves alone what other ranks are reading.
  void release_pages(int layer) const;
  // Starts reading a layer from the disk. It may block while the disk is busy.
  void read_ahead(int layer) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace lorafleet::model
