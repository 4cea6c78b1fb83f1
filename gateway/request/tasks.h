// Holds a request to what its model is for, and reads the requests that classify, embed, score and rerank.
#pragma once

#include "gateway/request/request.h"

namespace lorafleet::gateway {

// Throws a 400 that names the right route, unless the model generates.
void require_generation(const ServedModel& model, const ResolvedAdapters& adapters);

// Finds where each prompt invokes the request's activated LoRA, if it has one.
void find_invocations(GenerationRequest& request, const ResolvedAdapters& adapters);

// Throws InputError.
GenerationRequest read_pooling_request(PoolingRoute route, const Field& body, const ServedModel& model,
                                       const ResolvedAdapters& adapters);

}  // namespace lorafleet::gateway
