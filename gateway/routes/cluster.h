// /v1/cluster: the replicas' status, and the operator's orders to them.
#pragma once

#include "gateway/api/call.h"

namespace lorafleet::gateway {

void show_cluster(const Services& services, const Call& call);
void merge_adapters(const Services& services, const Call& call);
void unmerge_adapters(const Services& services, const Call& call);
void lift_quarantine(const Services& services, const Call& call);
void drain_replica(const Services& services, const Call& call);

}  // namespace lorafleet::gateway
