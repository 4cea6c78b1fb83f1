// Reads the adapters that Tinker exports. They have PEFT's files, but names of their own.
#pragma once

#include "adapter/saved.h"

namespace lorafleet::model {

// Does nothing to an adapter that has none of those names. Throws InputError.
void translate_tinker(const ModelSpec& spec, SavedAdapter& saved);

}  // namespace lorafleet::model
