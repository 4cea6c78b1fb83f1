// What the file of --api-keys says. docs/tenants.md states its format.
#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lorafleet::config {

// Each may do all that the ones before it may.
enum class KeyRole : uint8_t { kUser, kAdmin, kOperator };

inline constexpr std::array<std::string_view, 3> kRoleNames = {"user", "admin", "operator"};

struct TenantLimits {
  std::optional<int64_t> requests_per_minute;
  std::optional<int64_t> tokens_per_minute;
  std::optional<int64_t> concurrent_requests;
  std::optional<int> best_priority;  // The lowest number that it may ask for.
};

struct TenantTerms {
  float share = 1;
  TenantLimits limits = {.best_priority = 0};
  std::optional<uint64_t> storage_bytes;
};

struct ApiKey {
  std::string key;  // Either this or `sha256` is empty.
  std::string sha256;
  std::string tenant;  // Empty for an operator.
  KeyRole role = KeyRole::kUser;
  int line = 0;
  std::string name;  // Of its holder, for the log of changes. It may be empty.
};

struct ApiKeys {
  std::vector<ApiKey> keys;
  std::map<std::string, TenantTerms, std::less<>> tenants;
  // What stops a start, as it is likely a slip. It must not stop a reload, since revoking a key can cause it.
  std::vector<std::string> doubts;
};

// Both throw InputError, which quotes nothing from the file: any part of it may be a misplaced key.
std::string read_keys_file(const std::filesystem::path& path);
ApiKeys parse_api_keys(std::string_view text, const std::filesystem::path& path);

// It is also a folder's name and a metric's label.
inline constexpr std::string_view kTenantNameRule =
    "1 to 64 letters, digits, '.', '_' or '-' that begin with a letter or a digit";

inline bool is_tenant_name(std::string_view name) {
  constexpr std::string_view kLetters = "._-0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  return !name.empty() && name.size() <= 64 && name.find_first_not_of(kLetters) == std::string_view::npos &&
         kLetters.find(name.front()) > 2;
}

}  // namespace lorafleet::config
