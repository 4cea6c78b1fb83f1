// The gateway's mirror of the scheduler's catalog, which turns names into digests.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "messages/requests.h"

namespace lorafleet::gateway {

struct StackEntry {
  std::string name;  // NAME or NAME@VERSION.
  float strength = 1;
};

// A request's `model` and `adapters`.
struct ModelChoice {
  std::string model;
  std::vector<StackEntry> stack;
};

struct ResolvedAdapters {
  std::vector<messages::AdapterChoice> adapters;  // Distinct digests, none at strength 0.
  std::vector<std::string> versions;              // NAME@VERSION of each that was named.
};

class Catalog {
 public:
  using Entries = std::map<std::string, messages::CatalogEntry, std::less<>>;

  explicit Catalog(std::string base_name) : base_name_(std::move(base_name)) {}

  void apply(const messages::CatalogChange& change);

  // Both throw a 404 for an unknown name or version. `model` is BASE, NAME, NAME@VERSION or BASE:NAME, and
  // the base has no entry.
  const messages::CatalogEntry* find_model(std::string_view model) const;
  ResolvedAdapters resolve(const ModelChoice& choice) const;

  const Entries& entries() const { return entries_; }

 private:
  const messages::CatalogEntry& find_adapter(std::string_view reference, const std::string& param) const;

  std::string base_name_;
  Entries entries_;
};

}  // namespace lorafleet::gateway
