// The base's own parameters, to tell an adapter's whole tensors from mere copies of them.
#pragma once

#include <optional>

#include "adapter/adapter.h"
#include "adapter/peft/inventory.h"

namespace lorafleet::model {

enum class Parameter : uint8_t { kWeight, kBias };

// kRounded: the base's values in a narrower type. PEFT computes with those, so they are no copy.
enum class Likeness : uint8_t { kCopy, kRounded, kDifferent };

// Opens the checkpoint only when it is asked something that the spec cannot tell.
class BaseWeights {
 public:
  BaseWeights(const ModelSpec& spec, const AdapterBase& base) : spec_(spec), base_(base) {}

  bool tied_head() const;
  // The head or the token embedding. Empty if the weights are not at hand.
  std::optional<TensorView> end(ModuleKind kind) const;
  // `saved` is the module's weight as SavedModule describes it, or its bias as one row.
  Likeness compare(const SavedModule& module, Parameter parameter, const TensorView& saved) const;

 private:
  const Checkpoint* checkpoint() const { return base_.weights ? base_.weights() : nullptr; }
  const Checkpoint* ends() const { return base_.ends ? base_.ends() : checkpoint(); }

  const ModelSpec& spec_;
  const AdapterBase& base_;
};

}  // namespace lorafleet::model
