// What people are told of an adapter, by the catalog and by `lorafleet adapter check`.
#pragma once

#include <string>
#include <vector>

#include "adapter/adapter.h"

namespace lorafleet::model {

struct AdapterSummary {
  std::vector<int> ranks;  // Distinct, ascending. Empty without a LoRA.
  // The modules that it changes in any way, by the last part of their names in the checkpoint (q_proj,
  // c_attn, embed_tokens, norm, ...). Distinct, in the order of the model.
  std::vector<std::string> targets;
};

AdapterSummary summarize(const ModelSpec& spec, const Adapter& adapter);

}  // namespace lorafleet::model
