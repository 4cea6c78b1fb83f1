// The JSON of /v1/models and /v1/cluster.
#pragma once

#include <optional>
#include <string>

#include "gateway/catalog.h"
#include "gateway/served_model.h"

namespace lorafleet::gateway {

// The base if there is no adapter.
std::string model_json(const ServedModel& model, const std::optional<NamedVersion>& adapter);
std::string models_json(const ServedModel& model, const Catalog& catalog, const std::string& tenant);

// `status` is nullopt without a scheduler.
std::string cluster_json(const std::optional<messages::ClusterStatus>& status, const Catalog& catalog);

}  // namespace lorafleet::gateway
