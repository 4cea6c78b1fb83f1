// Reads a file of settings, which may be a pipe.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace lorafleet::config {

// Throws InputError, calling the file `what`, if it cannot be read, is too large or is not UTF-8.
std::string read_settings_file(const std::filesystem::path& path, std::string_view what);

}  // namespace lorafleet::config
