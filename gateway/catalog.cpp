// Resolves model names and adapter stacks.
#include "gateway/catalog.h"

#include <fmt/format.h>

#include <algorithm>

#include "gateway/api_error.h"
#include "gateway/json_text.h"

namespace lorafleet::gateway {
namespace {

using messages::AdapterChoice;
using messages::CatalogEntry;

// Changes add up, so one content under two names is one adapter at the sum of the strengths.
void add(const CatalogEntry& entry, float strength, ResolvedAdapters& resolved) {
  resolved.versions.push_back(fmt::format("{}@{}", entry.name, entry.version));
  const auto same = std::ranges::find(resolved.adapters, entry.digest, &AdapterChoice::digest);
  if (same == resolved.adapters.end()) {
    resolved.adapters.push_back({entry.digest, strength});
  } else {
    same->strength += strength;
  }
}

}  // namespace

void Catalog::apply(const messages::CatalogChange& change) {
  if (change.whole) entries_.clear();
  for (const std::string& name : change.removed) entries_.erase(name);
  for (const CatalogEntry& entry : change.added) entries_.insert_or_assign(entry.name, entry);
}

const CatalogEntry* Catalog::find_model(std::string_view model) const {
  if (model == base_name_) return nullptr;
  if (model.starts_with(base_name_ + ":")) model.remove_prefix(base_name_.size() + 1);
  return &find_adapter(model, "model");
}

ResolvedAdapters Catalog::resolve(const ModelChoice& choice) const {
  ResolvedAdapters resolved;
  if (const CatalogEntry* entry = find_model(choice.model)) {
    if (!choice.stack.empty()) {
      throw ApiError(400,
                     fmt::format("with adapters, model must be the base {}, not the adapter {}",
                                 json_string(base_name_), json_string(choice.model)),
                     "adapters");
    }
    add(*entry, 1, resolved);
  }
  for (const auto& [name, strength] : choice.stack) add(find_adapter(name, "adapters"), strength, resolved);
  std::erase_if(resolved.adapters, [](const AdapterChoice& adapter) { return adapter.strength == 0; });
  return resolved;
}

const CatalogEntry& Catalog::find_adapter(std::string_view reference, const std::string& param) const {
  const size_t at = reference.find('@');
  const auto found = entries_.find(reference.substr(0, at));
  if (found == entries_.end()) {
    throw ApiError(404,
                   fmt::format("the {} {} does not exist; /v1/models lists the base, {}, and its adapters",
                               param == "model" ? "model" : "adapter", json_string(clipped(reference)),
                               json_string(base_name_)),
                   param);
  }
  const CatalogEntry& entry = found->second;
  if (at != std::string_view::npos && reference.substr(at + 1) != std::to_string(entry.version)) {
    throw ApiError(404,
                   fmt::format("the version {} does not exist; the current one is {}@{}",
                               json_string(clipped(reference)), entry.name, entry.version),
                   param);
  }
  return entry;
}

}  // namespace lorafleet::gateway
