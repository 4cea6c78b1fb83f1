// The JSON of /v1/adapters.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "gateway/models/catalog_mirror.h"

namespace lorafleet::gateway {

// Which replicas have a digest in their pools. Only an operator is told.
class Residency {
 public:
  Residency() = default;
  explicit Residency(const std::optional<messages::ClusterStatus>& status);

  bool is_for_operator() const { return told_; }
  std::string json_of(const std::string& digest) const;

 private:
  bool told_ = false;
  std::unordered_map<std::string, std::string> replicas_;  // The insides of JSON arrays.
};

// The active one, or else the newest.
const messages::AdapterVersion& default_version(const messages::CatalogEntry& entry);

// `added` is left out if it is empty.
std::string adapter_json(const NamedVersion& shown, const Residency& residency,
                         const std::vector<std::string>& added = {});
// A shared adapter may have come from a path of the server, so a tenant is shown its name instead.
std::string source_of(const NamedVersion& named, bool for_operator);

std::string text_or_null(const std::string& text);  // Null for an empty one.

}  // namespace lorafleet::gateway
