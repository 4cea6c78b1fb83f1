// The JSON of /v1/adapters.
#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "gateway/models/catalog_mirror.h"

namespace lorafleet::gateway {

// Which replicas have a digest in their pools. It points into the status.
class Residency {
 public:
  Residency() =
      default;  // A tenant is shown no residency, because an adapter may be in a pool for another tenant.
  explicit Residency(const std::optional<messages::ClusterStatus>& status);

  std::string json_of(const std::string& digest) const;

 private:
  bool told_ = false;
  std::unordered_map<std::string_view, std::string> replicas_;  // The insides of JSON arrays.
};

// The active one, or else the newest.
const messages::AdapterVersion& default_version(const messages::CatalogEntry& entry);

// `added` is left out if it is empty.
std::string adapter_json(const NamedVersion& shown, const Residency& residency,
                         const std::vector<std::string>& added = {});
std::string adapters_json(const std::vector<const messages::CatalogEntry*>& entries,
                          const Residency& residency);

std::string text_or_null(const std::string& text);  // Null for an empty one.

}  // namespace lorafleet::gateway
