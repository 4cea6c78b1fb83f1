// What gateways tell and ask the scheduler's usage service, in the body of a ServiceCall.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace lorafleet::messages {

inline constexpr int64_t kHourS = 3600;

struct UsageKey {
  int64_t hour_s = 0;   // The Unix time at which it begins.
  std::string tenant;   // Empty for an operator.
  std::string adapter;  // Empty for the base. A stack's names are sorted, and joined by commas.
  auto operator<=>(const UsageKey&) const = default;
};

struct UsageCounts {
  int64_t requests = 0;
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;  // Those of the prompt's that the prefix cache held.
  int64_t completion_tokens = 0;
  bool operator==(const UsageCounts&) const = default;
};

inline UsageCounts higher_of(const UsageCounts& a, const UsageCounts& b) {
  return {std::max(a.requests, b.requests), std::max(a.prompt_tokens, b.prompt_tokens),
          std::max(a.cached_tokens, b.cached_tokens), std::max(a.completion_tokens, b.completion_tokens)};
}

struct UsageRow {
  UsageKey key;
  UsageCounts counts;
  bool operator==(const UsageRow&) const = default;
};

// All that one request has used so far, so that telling it twice counts it once.
struct RequestUsage {
  uint64_t id = 0;
  UsageRow row;
  bool operator==(const RequestUsage&) const = default;
};

// Answered with no bytes once it is on disk.
struct UsageReport {
  std::vector<RequestUsage> requests;
  std::vector<uint64_t> settled;  // Ids that will not be told again.
  bool operator==(const UsageReport&) const = default;
};

// Answered with a UsagePage.
struct UsageQuery {
  UsageKey from;        // The page begins here.
  int64_t start_s = 0;  // It takes the hours that overlap [start_s, end_s).
  int64_t end_s = INT64_MAX;
  std::optional<std::string> tenant;
  std::optional<std::string> adapter;  // Also takes the stacks that hold it.
  int limit = 0;
  bool operator==(const UsageQuery&) const = default;
};

struct UsagePage {
  std::vector<UsageRow> rows;  // By key.
  UsageCounts total;           // Of all pages.
  std::optional<UsageKey> next;
  bool operator==(const UsagePage&) const = default;
};

using UsageCall = std::variant<UsageReport, UsageQuery>;

std::string encode_usage(const UsageCall& call);
std::string encode_usage(const UsagePage& page);
// Both throw std::runtime_error for other bytes.
UsageCall decode_usage_call(std::string_view bytes);
UsagePage decode_usage_page(std::string_view bytes);

}  // namespace lorafleet::messages
