// The series that a gateway reads from the scheduler's status. Every gateway reports the same.
#pragma once

#include <optional>

#include "gateway/models/catalog_mirror.h"
#include "messages/requests.gen.h"
#include "monitoring/exposition.h"

namespace lorafleet::gateway {

// The replicas' come last, for as long as there is room.
void add_cluster(const std::optional<messages::ClusterStatus>& status, const CatalogMirror& catalog,
                 int parked, monitoring::Exposition& out);

}  // namespace lorafleet::gateway
