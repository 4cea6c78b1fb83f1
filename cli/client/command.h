// `lorafleet adapter ...`, `batch ...`, `chat` and the other commands that run no role.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "config/sources.h"

namespace lorafleet::cli::client {

bool is_command(std::string_view first_argument);
std::vector<std::string_view> command_words();  // The first word of each.

// `arguments` begin with the command. Returns the exit status, having reported any failure.
int run(std::vector<std::string> arguments, const config::Environment& environment);

}  // namespace lorafleet::cli::client
