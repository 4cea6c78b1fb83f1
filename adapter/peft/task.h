// Reads what an adapter is for, and a classifier's head.
#pragma once

#include "adapter/adapter.h"
#include "base/json.h"

namespace lorafleet::model {

// Sets the adapter's `task` and `classifier`, and takes the head out of `tensors`. Throws InputError.
void read_task(Adapter& adapter, const ModelSpec& spec, const Json& config,
               std::span<const AdapterFile> files, std::vector<StoredTensor>& tensors);

// Why such an adapter runs alone; empty for one that generates from every position.
std::string_view describe_task(const TaskSpec& task);

}  // namespace lorafleet::model
