// Resolves model names and adapter stacks.
#include "gateway/models/catalog_mirror.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/strings/suggest.h"
#include "gateway/api/error.h"
#include "gateway/api/json_text.h"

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
  resolved.has_canary |= named.entry.canary != 0;
  const auto same = std::ranges::find(resolved.adapters, named.version.digest, &AdapterChoice::digest);
  if (same == resolved.adapters.end()) {
    resolved.adapters.push_back({named.version.digest, strength, named.entry.tenant});
  } else {
    same->strength += strength;
  }
}

const AdapterVersion& pick_version(const CatalogEntry& entry, const std::string& param,
                                   const CatalogMirror::Draw& draw) {
  const bool canary = entry.canary != 0 && draw && draw() < entry.canary_share;
  if (const AdapterVersion* version = find_version(entry, canary ? entry.canary : entry.active))
    return *version;
  throw ApiError(
      404,
      fmt::format("the adapter {} is only staged; activate a version, or ask for one, such as {}@{}",
                  json_string(entry.name), entry.name, entry.versions.back().number),
      param);
}

}  // namespace

const AdapterVersion& existing_version(const CatalogEntry& entry, std::string_view digits,
                                       const std::string& param) {
  if (const AdapterVersion* version = find_version(entry, digits)) return *version;
  std::string kept;
  for (const AdapterVersion& version : entry.versions)
    kept += fmt::format("{}{}@{}", kept.empty() ? "" : ", ", entry.name, version.number);
  throw ApiError(404,
                 fmt::format("the version {} does not exist; those kept are {}",
                             json_string(entry.name + "@" + clipped(digits)), clipped(kept, 1000)),
                 param);
}

void CatalogMirror::apply(const messages::CatalogChange& change) {
  const std::scoped_lock lock(*mutex_);
  if (change.whole) {
    by_digest_.clear();
    entries_.clear();
  }
  for (const std::string& name : change.removed) remove({.name = name});
  for (const messages::TenantName& name : change.removed_private) remove(name);
  for (const CatalogEntry& added : change.added) {
    const messages::TenantName name{added.tenant, added.name};
    remove(name);
    const CatalogEntry& entry = entries_.emplace(name, added).first->second;
    for (const AdapterVersion& version : entry.versions) by_digest_.emplace(version.digest, &entry);
  }
}

void CatalogMirror::remove(const messages::TenantName& name) {
  const auto found = entries_.find(name);
  if (found == entries_.end()) return;
  for (const AdapterVersion& version : found->second.versions)
    by_digest_.erase({version.digest, &found->second});
  entries_.erase(found);
}

const CatalogEntry* CatalogMirror::find(const std::string& tenant, std::string_view name) const {
  auto found = entries_.find({tenant, std::string(name)});
  if (found == entries_.end()) found = entries_.find({.name = std::string(name)});
  return found == entries_.end() ? nullptr : &found->second;
}

const CatalogEntry* CatalogMirror::find_serving(const std::string& tenant, std::string_view name) const {
  const CatalogEntry* entry = find(tenant, name);
  if (entry == nullptr || entry->active != 0) return entry;
  const CatalogEntry* shared = find({}, name);
  return shared != nullptr ? shared : entry;
}

std::vector<CatalogEntry> CatalogMirror::copy(const Range& range) const {
  const std::scoped_lock lock(*mutex_);
  std::vector<CatalogEntry> copies;
  if (range.of == Range::Of::kEveryTenant) {
    for (auto next = entries_.upper_bound(range.after); next != entries_.end() && copies.size() < range.count;
         ++next)
      copies.push_back(next->second);
    return copies;
  }
  std::set<std::string_view> names;
  for (const std::string& owner : std::set<std::string>{"", range.tenant}) {
    auto next = entries_.upper_bound({owner, range.after.name});
    for (size_t taken = 0; taken < range.count && next != entries_.end() && next->first.tenant == owner;
         ++taken, ++next)
      names.insert(next->first.name);
  }
  for (auto name = names.begin(); name != names.end() && copies.size() < range.count; ++name)
    copies.push_back(range.of == Range::Of::kServing ? *find_serving(range.tenant, *name)
                                                     : *find(range.tenant, *name));
  return copies;
}

std::vector<const CatalogEntry*> CatalogMirror::entries_of(const std::string& digest) const {
  std::vector<const CatalogEntry*> entries;
  auto pair = by_digest_.lower_bound({digest, nullptr});
  for (; pair != by_digest_.end() && pair->first == digest; ++pair) entries.push_back(pair->second);
  return entries;
}

std::set<std::string_view> CatalogMirror::names_of(const std::vector<std::string>& digests) const {
  std::set<std::string_view> names;
  for (const std::string& digest : digests) {
    for (const CatalogEntry* entry : entries_of(digest)) names.insert(entry->name);
  }
  return names;
}

std::optional<NamedVersion> CatalogMirror::find_model(const std::string& tenant, std::string_view model,
                                                      const Draw& draw) const {
  if (model == base_name_) return std::nullopt;
  if (model.starts_with(base_name_ + ":")) model.remove_prefix(base_name_.size() + 1);
  return find_adapter(tenant, model, "model", draw);
}

ResolvedAdapters CatalogMirror::resolve(const ModelChoice& choice, const Draw& draw) const {
  ResolvedAdapters resolved;
  if (const std::optional<NamedVersion> named = find_model(choice.tenant, choice.model, draw)) {
    if (!choice.stack.empty()) {
      throw ApiError(400,
                     fmt::format("with adapters, model must be the base {}, not the adapter {}",
                                 json_string(base_name_), json_string(choice.model)),
                     "adapters");
    }
    add(*named, 1, 1, resolved);
  }
  for (const auto& [name, strength] : choice.stack)
    add(find_adapter(choice.tenant, name, "adapters", draw), strength, choice.stack.size(), resolved);
  std::erase_if(resolved.adapters, [](const AdapterChoice& adapter) { return adapter.strength == 0; });
  return resolved;
}

// Only the name's neighbours in the alphabet are tried, so that a 404 is quick in a catalog of any size.
std::string CatalogMirror::suggestion_for(const std::string& tenant, std::string_view name) const {
  constexpr int kNeighbours = 24;
  std::vector<std::string_view> names = {base_name_};
  for (const std::string& owner : std::set<std::string>{"", tenant}) {
    auto next = entries_.lower_bound({owner, std::string(name)});
    for (int i = 0; i < kNeighbours && next != entries_.begin() && std::prev(next)->first.tenant == owner;
         ++i)
      --next;
    for (int i = 0; i < 2 * kNeighbours && next != entries_.end() && next->first.tenant == owner; ++i, ++next)
      names.push_back(next->first.name);
  }
  return did_you_mean(name, names);
}

NamedVersion CatalogMirror::find_adapter(const std::string& tenant, std::string_view reference,
                                         const std::string& param, const Draw& draw) const {
  const size_t at = reference.find('@');
  const CatalogEntry* found =
      at == std::string_view::npos ? find_serving(tenant, reference) : find(tenant, reference.substr(0, at));
  if (found == nullptr) {
    throw ApiError(404,
                   fmt::format("the {} {} does not exist{}; /v1/models lists the base, {}, and its adapters",
                               param == "model" ? "model" : "adapter", json_string(clipped(reference)),
                               suggestion_for(tenant, reference.substr(0, at)), json_string(base_name_)),
                   param);
  }
  const CatalogEntry& entry = *found;
  if (entry.disabled)
    throw ApiError(404, fmt::format("the adapter {} is disabled", json_string(entry.name)), param);
  const NamedVersion named{entry, at == std::string_view::npos
                                      ? pick_version(entry, param, draw)
                                      : existing_version(entry, reference.substr(at + 1), param)};
  if (const std::string& error = named.version.summary.error; !error.empty())
    throw ApiError(404, fmt::format("the adapter {} is stored but not served: {}", named.id(), error), param);
  return named;
}

}  // namespace lorafleet::gateway
