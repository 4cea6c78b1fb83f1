// Reads and checks the file of --api-keys.
#include "config/api_keys.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <toml++/toml.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <set>

#include "base/error.h"
#include "base/strings/utf8.h"
#include "config/text_file.h"
#include "config/values.h"

namespace lorafleet::config {
namespace {

constexpr size_t kMaxKeyBytes = 4096;
constexpr size_t kMaxHolderBytes = 128;
constexpr int64_t kMaxLimit = 1'000'000'000'000;
constexpr double kMinShare = 0.001;
constexpr double kMaxShare = 1'000'000;

[[noreturn]] void refuse(const toml::node& node, std::string_view why) {
  throw InputError(fmt::format("line {}: {}", node.source().begin.line, why));
}

// A misspelt limit must not mean no limit.
const toml::table& table_of(const toml::node& node, std::string_view what,
                            std::initializer_list<std::string_view> known) {
  if (!node.is_table()) refuse(node, fmt::format("{} must be a table of {}", what, fmt::join(known, ", ")));
  for (const auto& [name, value] : *node.as_table()) {
    if (std::ranges::find(known, name.str()) == known.end())
      refuse(value, fmt::format("{} has no such field; it takes {}", what, fmt::join(known, ", ")));
  }
  return *node.as_table();
}

// Without the blanks around it, which no header could carry. Empty if the field is absent.
std::string text_at(const toml::table& table, std::string_view name) {
  constexpr const char* kBlanks = " \t\r\n";
  const toml::node* node = table.get(name);
  if (node == nullptr) return {};
  if (!node->is_string()) refuse(*node, fmt::format("{} must be a string in quotes", name));
  const std::string& text = node->as_string()->get();
  const size_t first = text.find_first_not_of(kBlanks);
  if (first == std::string::npos) refuse(*node, fmt::format("{} is empty", name));
  return text.substr(first, text.find_last_not_of(kBlanks) + 1 - first);
}

std::optional<int64_t> integer_at(const toml::table& table, std::string_view name, int64_t min, int64_t max) {
  const toml::node* node = table.get(name);
  if (node == nullptr) return std::nullopt;
  const std::optional<int64_t> value = node->is_number() ? node->value<int64_t>() : std::nullopt;
  if (!value || *value < min || *value > max)
    refuse(*node, fmt::format("{} must be a whole number from {} to {}, or be left out", name, min, max));
  return value;
}

std::string in_lower_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return text;
}

KeyRole role_of(const toml::table& entry) {
  const std::string role = in_lower_case(text_at(entry, "role"));
  if (role.empty() || role == "user") return KeyRole::kUser;
  if (role == "admin") return KeyRole::kAdmin;
  if (role == "operator") return KeyRole::kOperator;
  refuse(*entry.get("role"), R"(role must be "user", "admin" or "operator")");
}

ApiKey key_of(const toml::node& node) {
  const toml::table& entry = table_of(node, "an entry of keys", {"key", "sha256", "tenant", "role", "name"});
  ApiKey key{.key = text_at(entry, "key"),
             .sha256 = in_lower_case(text_at(entry, "sha256")),
             .tenant = text_at(entry, "tenant"),
             .role = role_of(entry),
             .line = static_cast<int>(entry.source().begin.line),
             .name = text_at(entry, "name")};
  if (key.name.size() > kMaxHolderBytes)
    refuse(*entry.get("name"), fmt::format("name must have at most {} bytes", kMaxHolderBytes));
  if (key.key.empty() == key.sha256.empty()) refuse(entry, "an entry of keys needs either key or sha256");
  if (key.key.size() > kMaxKeyBytes ||
      std::ranges::any_of(key.key, [](char c) { return c <= ' ' || c > '~'; }))
    refuse(*entry.get("key"),
           fmt::format("key must be up to {} ASCII characters with no space", kMaxKeyBytes));
  if (!key.sha256.empty() &&
      (key.sha256.size() != 64 || key.sha256.find_first_not_of("0123456789abcdef") != std::string::npos))
    refuse(*entry.get("sha256"), "sha256 must be 64 hexadecimal digits");
  if (key.role == KeyRole::kOperator) {
    key.tenant.clear();
  } else if (key.tenant.empty()) {
    refuse(entry, "a user's or an admin's key needs a tenant");
  } else if (!is_tenant_name(key.tenant)) {
    refuse(*entry.get("tenant"), fmt::format("tenant must be {}", kTenantNameRule));
  }
  return key;
}

uint64_t size_of(const toml::node& node) {
  try {
    return parse_size(
        node.is_integer() ? std::to_string(node.value_or<int64_t>(0)) : node.value_or<std::string>(""), 0);
  } catch (const InputError&) {
    refuse(node, R"(storage must be a number of bytes, or a size such as "20GiB")");
  }
}

TenantTerms terms_of(const toml::node& node) {
  const toml::table& table = table_of(node, "a tenant",
                                      {"share", "requests_per_minute", "tokens_per_minute",
                                       "concurrent_requests", "best_priority", "storage"});
  TenantTerms terms{
      .limits = {.requests_per_minute = integer_at(table, "requests_per_minute", 1, kMaxLimit),
                 .tokens_per_minute = integer_at(table, "tokens_per_minute", 1, kMaxLimit),
                 .concurrent_requests = integer_at(table, "concurrent_requests", 1, kMaxLimit),
                 .best_priority = integer_at(table, "best_priority", INT_MIN, INT_MAX).value_or(0)}};
  if (const toml::node* storage = table.get("storage")) terms.storage_bytes = size_of(*storage);
  if (const toml::node* share = table.get("share")) {
    const double value = share->is_number() ? share->value_or(0.0) : 0;
    if (!(value >= kMinShare && value <= kMaxShare))
      refuse(*share, fmt::format("share must be a number from {} to {}", kMinShare, kMaxShare));
    terms.share = static_cast<float>(value);
  }
  return terms;
}

void read_tenants(const toml::node& tenants, ApiKeys& found) {
  if (!tenants.is_table()) refuse(tenants, "tenants must be sections such as [tenants.NAME]");
  std::set<std::string> with_keys;
  for (const ApiKey& key : found.keys) with_keys.insert(key.tenant);
  for (const auto& [spelt, node] : *tenants.as_table()) {
    const std::string name(spelt.str());
    if (!is_tenant_name(name)) refuse(node, fmt::format("a tenant's name must be {}", kTenantNameRule));
    if (!with_keys.contains(name)) {
      found.doubts.push_back(fmt::format("line {}: no key names this tenant; check its spelling and its case",
                                         node.source().begin.line));
    }
    found.tenants[name] = terms_of(node);
  }
}

ApiKeys keys_of(const toml::table& file) {
  table_of(file, "the file", {"keys", "tenants"});
  ApiKeys found;
  const toml::node* keys = file.get("keys");
  if (keys != nullptr) {
    if (!keys->is_array()) refuse(*keys, "each key needs a [[keys]] entry");
    for (const toml::node& entry : *keys->as_array()) found.keys.push_back(key_of(entry));
  }
  if (found.keys.empty()) found.doubts.emplace_back("has no [[keys]] entry");
  if (const toml::node* tenants = file.get("tenants")) read_tenants(*tenants, found);
  return found;
}

}  // namespace

std::string read_keys_file(const std::filesystem::path& path) {
  return read_settings_file(path, "the keys file");
}

ApiKeys parse_api_keys(std::string_view text, const std::filesystem::path& path) {
  text = as_text(text, "the keys file " + path.string());
  try {
    return keys_of(toml::parse(text));
  } catch (const toml::parse_error& error) {
    // Its description quotes the text.
    throw InputError(
        fmt::format("the keys file {}, line {}, column {}, is not valid TOML; a key, a tenant and a role "
                    "need straight quotes, and no field may be given twice",
                    path.string(), error.source().begin.line, error.source().begin.column));
  } catch (const InputError& error) {
    throw InputError(fmt::format("the keys file {}, {}", path.string(), error.what()));
  }
}

}  // namespace lorafleet::config
