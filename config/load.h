// Gathers a command's settings: a flag wins over a variable, and a variable over the file.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "config/settings.h"
#include "config/sources.h"

namespace lorafleet::config {

Environment current_environment();
// One of lorafleet's own caches. Empty without a home.
std::filesystem::path cache_folder(const Environment& environment, const char* name);

// `arguments` are those after the command. Throws InputError, naming the setting and where it was given.
Settings load_settings(Command command, const std::vector<std::string>& arguments,
                       const Environment& environment);
// The same, but it goes on past each fault that it can add to `problems`.
Settings load_settings(Command command, const std::vector<std::string>& arguments,
                       const Environment& environment, Problems& problems);

// The same for a command with a table of its own. Returns the operands, if the command takes them.
std::vector<std::string> apply_settings(const Table& table, Command command,
                                        const std::vector<std::string>& arguments,
                                        const Environment& environment);

std::string help_text(Command command);

}  // namespace lorafleet::config
