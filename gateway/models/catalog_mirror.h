// The gateway's mirror of the scheduler's catalog, which turns names into digests.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "messages/catalog.h"

namespace lorafleet::gateway {

struct StackEntry {
  std::string name;  // NAME or NAME@VERSION.
  float strength = 1;
};

// A request's `model` and `adapters`.
struct ModelChoice {
  std::string model;
  std::vector<StackEntry> stack;
  std::string tenant;  // Who asks.
  std::string user;    // On whose behalf. It may be empty.
};

struct ResolvedAdapters {
  std::vector<messages::AdapterChoice> adapters;  // Distinct digests, none at strength 0.
  std::vector<std::string> versions;              // NAME@VERSION of each that was named.
  // If it is one that runs alone. Only such an adapter can have a vocabulary or a tokenizer of its own.
  std::optional<messages::AdapterVersion> alone;
  bool has_canary = false;  // Whichever version this request got.
};

// Points into the catalog.
struct NamedVersion {
  const messages::CatalogEntry& entry;
  const messages::AdapterVersion& version;

  std::string id() const { return entry.name + "@" + std::to_string(version.number); }
};

class CatalogMirror {
 public:
  using Entries = std::map<messages::TenantName, messages::CatalogEntry>;
  using Draw = std::function<double()>;  // Uniform in [0, 1).

  struct Range {
    enum class Of : uint8_t {
      kEveryTenant,  // In the order of the tenants first.
      kVisible,      // What find() gives the tenant.
      kServing,      // What find_serving() does.
    };

    Of of = Of::kVisible;
    std::string tenant;
    messages::TenantName after;  // Its tenant counts only with kEveryTenant.
    size_t count = 0;
  };

  explicit CatalogMirror(std::string base_name) : base_name_(std::move(base_name)) {}
  CatalogMirror(CatalogMirror&&) = default;  // A copy would point into the original.

  void apply(const messages::CatalogChange& change);

  // Both throw a 404 for what no request may run. `model` is BASE, NAME, NAME@VERSION or BASE:NAME. Without
  // `draw`, a bare name is its active version and never its canary.
  std::optional<NamedVersion> find_model(const std::string& tenant, std::string_view model,
                                         const Draw& draw = {}) const;
  ResolvedAdapters resolve(const ModelChoice& choice, const Draw& draw = {}) const;

  // The tenant's own entry, or else the shared one, or null.
  const messages::CatalogEntry* find(const std::string& tenant, std::string_view name) const;
  // What the bare name runs: an entry that is only staged leaves a shared one in service.
  const messages::CatalogEntry* find_serving(const std::string& tenant, std::string_view name) const;
  // " (did you mean NAME?)" with a name that the tenant can see, or nothing.
  std::string suggestion_for(const std::string& tenant, std::string_view name) const;
  // For a listing, in the order of the names. Unlike the rest, it may be called from any thread.
  std::vector<messages::CatalogEntry> copy(const Range& range) const;

  // These three know no tenant's bounds.
  const Entries& entries() const { return entries_; }
  std::vector<const messages::CatalogEntry*> entries_of(const std::string& digest) const;
  // Of the entries that have any of these among their versions.
  std::set<std::string_view> names_of(const std::vector<std::string>& digests) const;

 private:
  NamedVersion find_adapter(const std::string& tenant, std::string_view reference, const std::string& param,
                            const Draw& draw) const;
  void remove(const messages::TenantName& name);

  std::string base_name_;
  std::unique_ptr<std::mutex> mutex_ = std::make_unique<std::mutex>();  // For apply() and copy().
  Entries entries_;
  std::set<std::pair<std::string_view, const messages::CatalogEntry*>> by_digest_;  // Both lie in `entries_`.
};

// Throws a 404 that lists the entry's versions. `digits` follow the @ of NAME@VERSION.
const messages::AdapterVersion& existing_version(const messages::CatalogEntry& entry, std::string_view digits,
                                                 const std::string& param = {});

}  // namespace lorafleet::gateway
