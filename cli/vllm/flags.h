// What lorafleet makes of each flag of `vllm serve` that is not one of its own.
#pragma once

#include <cstdint>
#include <string_view>

namespace lorafleet::cli::vllm {

enum class Treatment : uint8_t {
  kRenamed,   // The text is our flag, and may end in a value.
  kNeedless,  // The text says why.
  kRefused,   // The text says what to do instead.
};

struct Rule {
  // Between spaces. One that ends in * is a prefix. NAME=VALUE holds for that value alone.
  std::string_view flags;
  Treatment treatment = Treatment::kRefused;
  std::string_view text;
};

// `name` has no dashes before it. A rule for the value wins over one for the name, and that over a prefix.
const Rule* find_rule(std::string_view name, std::string_view value);
// The long name for one such as "tp"; empty if there is none.
std::string_view long_name_of(std::string_view short_name);
std::string_view closest_flag(std::string_view name);  // Empty if none is close.

}  // namespace lorafleet::cli::vllm
