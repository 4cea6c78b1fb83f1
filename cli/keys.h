// `lorafleet keys DIR`.
#pragma once

#include <string>
#include <vector>

namespace lorafleet::cli {

// `arguments` follow the command's name. Throws InputError.
void run_keys(const std::vector<std::string>& arguments);

}  // namespace lorafleet::cli
