// The console: the files of pages/, which are built into the binary and call only the public API.
#pragma once

#include <span>
#include <string_view>

#include "gateway/api/call.h"

namespace lorafleet::gateway {

inline constexpr std::string_view kConsolePrefix = "/console/";

struct ConsoleFile {
  std::string_view name;
  std::string_view text;
};

std::span<const ConsoleFile> console_files();  // embed.cmake defines it.

void show_console(const Services& services, const Call& call);

}  // namespace lorafleet::gateway
