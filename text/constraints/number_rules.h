// The rules for a number or an integer under its screened schema.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "text/constraints/ebnf.h"

namespace lorafleet::text {

// The bounds hold exactly. Some multiples are left to the check of the finished text. Throws InputError if no
// number can match.
std::string number_rule(Ebnf& ebnf, const nlohmann::ordered_json& schema);

}  // namespace lorafleet::text
