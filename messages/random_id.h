// The ids of files, jobs and runs.
#pragma once

#include <fmt/format.h>

#include <random>
#include <string>

namespace lorafleet::messages {

// `prefix` and 96 random bits.
inline std::string random_id(std::string_view prefix) {
  std::random_device device;
  return fmt::format("{}{:08x}{:08x}{:08x}", prefix, device(), device(), device());
}

}  // namespace lorafleet::messages
