// The replies of the routes that classify, embed, score and rerank.
#pragma once

#include "gateway/request/request.h"

namespace lorafleet::gateway {

// The reply's members that depend on the route. `sums` has the pooled sum of each prompt.
std::string pooled_members(const GenerationRequest& request, std::vector<std::vector<float>> sums);

}  // namespace lorafleet::gateway
