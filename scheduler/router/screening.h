// Refuses a request that no replica could run, whatever its load.
#pragma once

#include "scheduler/router/adapter_refs.h"

namespace lorafleet::scheduler {

std::optional<messages::Failure> screen(const messages::Submit& submit, const AdapterRefs& catalog,
                                        int base_vocab, int max_model_len);

}  // namespace lorafleet::scheduler
