// The three places that settings come from. Each yields text, for the settings of one command alone.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "config/problems.h"
#include "config/table.h"

namespace lorafleet::config {

struct GivenValue {
  std::string text;
  std::string origin;  // For messages: --port, LORAFLEET_PORT, or a file and line.
};

// By the setting's name. A list keeps all its values, and any other setting its last.
using Source = std::map<std::string_view, std::vector<GivenValue>>;
// The key of the arguments that are not flags, for a command that takes operands.
inline constexpr std::string_view kOperands = "OPERANDS";
using Environment = std::map<std::string, std::string>;

// All throw InputError. `arguments` are those after the command. One that is not known only adds a problem.
Source read_flags(const Table& table, Command command, std::vector<std::string> arguments,
                  Problems& problems);
Source read_variables(const Table& table, Command command, const Environment& environment);
Source read_file(const Table& table, Command command, const std::filesystem::path& path);

std::string describe_flags(const Table& table, Command command);

inline constexpr std::string_view kVariablePrefix = "LORAFLEET_";

}  // namespace lorafleet::config
