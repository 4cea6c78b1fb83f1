// Names an adapter's modules as the model's family does.
#include "adapter/summary.h"

#include <algorithm>
#include <set>

#include "model/family.h"

namespace lorafleet::model {

AdapterSummary summarize(const ModelSpec& spec, const Adapter& adapter) {
  std::set<int> ranks;
  std::set<Module> modules;
  std::set<NormSite> norms;
  for (const LoraTarget& target : adapter.targets) {
    ranks.insert(target.lora_rank);
    modules.insert(target.module);
  }
  for (const ModuleChange& change : adapter.modules) modules.insert(change.module);
  for (const NormChange& change : adapter.norms) norms.insert(change.site);
  for (const EmbeddingChange* embedding : {&adapter.tokens, &adapter.positions}) {
    if (embedding->lora) ranks.insert(static_cast<int>(embedding->lora->a.rows));
  }

  if (adapter.tower) {
    for (const LoraTarget& target : adapter.tower->targets) ranks.insert(target.lora_rank);
  }
  AdapterSummary summary{.ranks = {ranks.begin(), ranks.end()}};
  const auto add = [&](std::string_view path) {
    const std::string name(path.substr(path.rfind('.') + 1));
    if (std::ranges::count(summary.targets, name) == 0) summary.targets.push_back(name);
  };
  const WeightNames& names = family_named(spec.family).names;
  const bool changes_head = modules.erase(Module::kHead) != 0;
  if (!adapter.tokens.empty()) add(names.token_embedding);
  if (!adapter.positions.empty()) add(names.position_embedding);
  for (const Projection& projection : kProjections) {
    if (modules.contains(projection.module)) add(projection_name(spec, projection.module));
  }
  for (const NormSite site : norms) add(norm_name(spec, site));
  if (changes_head) add(kHeadName);
  if (adapter.classifier) add("score");
  if (adapter.tower) add("tower");
  return summary;
}

}  // namespace lorafleet::model
