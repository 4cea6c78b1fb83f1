// The JSON of /tokenize, /detokenize and /tokenizer_info.
#pragma once

#include <string>

#include "gateway/api/field.h"
#include "gateway/models/served_model.h"

namespace lorafleet::gateway {

// All throw InputError.
std::string tokenize_json(const Field& body, const ServedModel& model);
std::string input_tokens_json(const Field& body, const ServedModel& model);  // Only their number.
std::string detokenize_json(const Field& body, const ServedModel& model);
std::string tokenizer_info_json(const ServedModel& model);

}  // namespace lorafleet::gateway
