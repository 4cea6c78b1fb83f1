// The fields that OpenAI, vLLM or SGLang knows and lorafleet does not implement.
#pragma once

#include "gateway/api/field.h"

namespace lorafleet::gateway {

// Throws a 400 that names the first such field, unless it is null or has a value that asks for nothing.
void refuse_unsupported(const Field& body);

}  // namespace lorafleet::gateway
