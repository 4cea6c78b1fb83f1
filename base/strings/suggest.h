// Finds the name that a user probably meant.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace lorafleet {

// The slips of the finger between two names, whatever their case and their '-' and '_'. Nothing if there are
// too many for the names' length.
std::optional<int> slips_between(std::string_view typed, std::string_view name);

// Empty if no name is close.
template <class Names>
std::string_view closest_name(std::string_view typed, const Names& names) {
  std::string_view closest;
  std::optional<int> fewest;
  for (const std::string_view name : names) {
    const std::optional<int> slips = slips_between(typed, name);
    if (!slips || (fewest && *fewest <= *slips)) continue;
    fewest = slips;
    closest = name;
  }
  return closest;
}

// " (did you mean PREFIXNAME?)", or nothing.
template <class Names>
std::string did_you_mean(std::string_view typed, const Names& names, std::string_view prefix = "") {
  const std::string_view name = closest_name(typed, names);
  return name.empty() ? "" : " (did you mean " + std::string(prefix).append(name) + "?)";
}

}  // namespace lorafleet
