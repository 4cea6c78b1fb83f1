// The base's weights with adapters folded in, computed tensor by tensor from the pristine checkpoint.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "adapter/adapter.h"
#include "model/checkpoint.h"

namespace lorafleet::model {

struct MergeItem {
  const Adapter* adapter = nullptr;
  float strength = 1;
};

// A computed tensor is float32, and owns its storage. Any other is a view of the checkpoint or of an adapter,
// in the type that it has there, and its storage is null.
struct HeldTensor {
  TensorView view;
  std::shared_ptr<const void> storage;
};

// Nothing is cached, and any thread may ask. An empty stack gives the base.
class MergedWeights {
 public:
  // The checkpoint and the adapters must outlive this and its views. Throws InputError for a strength that is
  // not finite, and for an adapter that runs alone but is stacked or has a strength other than 1.
  MergedWeights(const ModelSpec& spec, const Checkpoint& base, std::vector<MergeItem> stack);

  // Shapes are as in Checkpoint, with vocab() for the vocabulary.
  HeldTensor weight(int layer, Module module, int expert = 0) const;
  std::optional<HeldTensor> bias(int layer, Module module) const;  // Also where only a lora_bias makes one.
  HeldTensor norm_weight(int layer, NormSite site) const;
  HeldTensor norm_bias(int layer, NormSite site) const;
  HeldTensor token_embedding() const;
  HeldTensor position_embedding() const;

  bool has_bias(Module module) const;  // In any layer.
  bool tied_head() const;              // False once the two ends change differently.
  int vocab() const;

 private:
  ModelSpec spec_;
  const Checkpoint& base_;
  std::vector<MergeItem> stack_;
  bool tied_head_ = false;
};

}  // namespace lorafleet::model
