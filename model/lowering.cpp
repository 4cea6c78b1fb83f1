// Restates an adapter as what a back end computes.
#include "model/lowering.h"

#include "config/error.h"

namespace lorafleet::model {

AdapterLayout layout_of(const ModelSpec& spec, const Adapter& adapter, TpRank tp_rank) {
  if (!adapter.modules.empty() || !adapter.norms.empty() || !adapter.tokens.empty() ||
      !adapter.positions.empty()) {
    throw InputError("only LoRA on linear layers can be computed");
  }
  return adapter_layout(spec, adapter.targets, tp_rank);
}

}  // namespace lorafleet::model
