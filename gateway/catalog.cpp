// Resolves model names and adapter stacks.
#include "gateway/catalog.h"

#include <fmt/format.h>

#include <algorithm>

#include "gateway/api_error.h"
#include "gateway/json_text.h"

namespace lorafleet::gateway {
namespace {

using messages::AdapterChoice;
using messages::AdapterVersion;
using messages::CatalogEntry;

// Changes add up, so one content under two names is one adapter at the sum of the strengths.
void add(const NamedVersion& named, float strength, size_t stacked, ResolvedAdapters& resolved) {
  if (const std::string& reason = named.version.summary.runs_alone; !reason.empty()) {
    if (stacked > 1 || strength != 1) {
      throw ApiError(
          400,
          fmt::format("the adapter {} cannot {}, because {}: it runs alone, at strength 1", named.id(),
                      stacked > 1 ? "be stacked" : fmt::format("have the strength {}", strength), reason),
          "adapters");
    }
    resolved.alone = named.version;
  }
  resolved.versions.push_back(named.id());
  const auto same = std::ranges::find(resolved.adapters, named.version.digest, &AdapterChoice::digest);
  if (same == resolved.adapters.end()) {
    resolved.adapters.push_back({named.version.digest, strength});
  } else {
    same->strength += strength;
  }
}

const AdapterVersion& pick_version(const CatalogEntry& entry, const std::string& param,
                                   const Catalog::Draw& draw) {
  const bool canary = entry.canary != 0 && draw && draw() < entry.canary_share;
  if (const AdapterVersion* version = entry.find(canary ? entry.canary : entry.active)) return *version;
  throw ApiError(
      404,
      fmt::format("the adapter {} is only staged; activate a version, or ask for one, such as {}@{}",
                  json_string(entry.name), entry.name, entry.versions.back().number),
      param);
}

}  // namespace

const AdapterVersion& find_version(const CatalogEntry& entry, std::string_view digits,
                                   const std::string& param) {
  if (const AdapterVersion* version = entry.find(digits)) return *version;
  std::string kept;
  for (const AdapterVersion& version : entry.versions)
    kept += fmt::format("{}{}@{}", kept.empty() ? "" : ", ", entry.name, version.number);
  throw ApiError(404,
                 fmt::format("the version {} does not exist; those kept are {}",
                             json_string(entry.name + "@" + clipped(digits)), clipped(kept, 1000)),
                 param);
}

void Catalog::apply(const messages::CatalogChange& change) {
  if (change.whole) {
    names_by_digest_.clear();
    entries_.clear();
  }
  for (const std::string& name : change.removed) remove(name);
  for (const CatalogEntry& added : change.added) {
    remove(added.name);
    const CatalogEntry& entry = entries_.emplace(added.name, added).first->second;
    for (const AdapterVersion& version : entry.versions) names_by_digest_.emplace(version.digest, entry.name);
  }
}

void Catalog::remove(const std::string& name) {
  const auto found = entries_.find(name);
  if (found == entries_.end()) return;
  for (const AdapterVersion& version : found->second.versions) names_by_digest_.erase({version.digest, name});
  entries_.erase(found);
}

std::set<std::string_view> Catalog::names_of(const std::vector<std::string>& digests) const {
  std::set<std::string_view> names;
  for (const std::string& digest : digests) {
    auto pair = names_by_digest_.lower_bound({digest, ""});
    for (; pair != names_by_digest_.end() && pair->first == digest; ++pair) names.insert(pair->second);
  }
  return names;
}

std::optional<NamedVersion> Catalog::find_model(std::string_view model, const Draw& draw) const {
  if (model == base_name_) return std::nullopt;
  if (model.starts_with(base_name_ + ":")) model.remove_prefix(base_name_.size() + 1);
  return find_adapter(model, "model", draw);
}

ResolvedAdapters Catalog::resolve(const ModelChoice& choice, const Draw& draw) const {
  ResolvedAdapters resolved;
  if (const std::optional<NamedVersion> named = find_model(choice.model, draw)) {
    if (!choice.stack.empty()) {
      throw ApiError(400,
                     fmt::format("with adapters, model must be the base {}, not the adapter {}",
                                 json_string(base_name_), json_string(choice.model)),
                     "adapters");
    }
    add(*named, 1, 1, resolved);
  }
  for (const auto& [name, strength] : choice.stack)
    add(find_adapter(name, "adapters", draw), strength, choice.stack.size(), resolved);
  std::erase_if(resolved.adapters, [](const AdapterChoice& adapter) { return adapter.strength == 0; });
  return resolved;
}

NamedVersion Catalog::find_adapter(std::string_view reference, const std::string& param,
                                   const Draw& draw) const {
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
  if (entry.disabled)
    throw ApiError(404, fmt::format("the adapter {} is disabled", json_string(entry.name)), param);
  const NamedVersion named{entry, at == std::string_view::npos
                                      ? pick_version(entry, param, draw)
                                      : find_version(entry, reference.substr(at + 1), param)};
  if (const std::string& error = named.version.summary.error; !error.empty())
    throw ApiError(404, fmt::format("the adapter {} is stored but not served: {}", named.id(), error), param);
  return named;
}

}  // namespace lorafleet::gateway
