// A key is looked up by a salted hash of its SHA-256. Nobody outside can compute that hash, so the time that
// a lookup takes says nothing of how near a guess was.
#include "gateway/tenants/keyring.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>
#include <strings.h>

#include <random>
#include <set>
#include <unordered_map>
#include <utility>

#include "base/sha.h"
#include "gateway/api/error.h"

namespace lorafleet::gateway {
namespace {

constexpr std::string_view kBearer = "Bearer ";
constexpr std::chrono::milliseconds kRereadEvery{400};

std::string sha256(std::string_view text) { return Sha(Sha::Kind::kSha256).add(text).finish(); }

std::string random_salt() {
  std::random_device device;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", device(), device(), device(), device());
}

}  // namespace

struct Keyring::Keys {
  struct Holder {
    std::string tenant;
    Role role = Role::kOperator;
    int line = 0;  // 0 for --api-key.
    std::string name;
  };

  Caller caller(const std::string& tenant, Role role) const {
    if (tenant.empty()) return {};
    const auto found = tenants.find(tenant);
    const config::TenantTerms terms = found == tenants.end() ? config::TenantTerms{} : found->second;
    return {tenant, role, terms.share, terms.limits};
  }

  std::unordered_map<std::string, Holder> holders;
  std::map<std::string, config::TenantTerms, std::less<>> tenants;
  std::set<std::string> with_keys;
  messages::StorageQuotas quotas;
};

Keyring::Keyring(const config::GatewaySettings& settings)
    : operator_key_(settings.api_key), file_(settings.api_keys), salt_(random_salt()) {
  if (!file_) {
    take({});
    return;
  }
  taken_text_ = last_text_ = config::read_keys_file(*file_);
  const config::ApiKeys listed = config::parse_api_keys(taken_text_, *file_);
  if (!listed.doubts.empty())
    throw InputError(fmt::format("the keys file {}, {}", file_->string(), listed.doubts.front()));
  take(listed);
  // A pipe, such as a shell's <(...), can be read only once.
  if (!std::filesystem::is_regular_file(*file_)) return;
  watcher_.start(1);
  watcher_.repeat(kRereadEvery, [this] { reread(); });
}

Keyring::~Keyring() = default;

Caller Keyring::identify(std::string_view authorization) const {
  if (!has_keys()) return {};
  if (authorization.size() < kBearer.size() ||
      strncasecmp(std::string(authorization).c_str(), std::string(kBearer).c_str(), kBearer.size()) != 0) {
    throw ApiError(401, "this server needs an API key: send the header Authorization: Bearer KEY");
  }
  authorization.remove_prefix(
      std::min(authorization.find_first_not_of(' ', kBearer.size()), authorization.size()));
  const std::shared_ptr<const Keys> keys = current();
  const auto found = keys->holders.find(sha256(salt_ + sha256(authorization)));
  if (found == keys->holders.end()) throw ApiError(401, "the API key is wrong");
  Caller caller = keys->caller(found->second.tenant, found->second.role);
  caller.name = found->second.name;
  return caller;
}

Caller Keyring::caller_for(const std::string& tenant) const { return current()->caller(tenant, Role::kUser); }

bool Keyring::has_key_of(const std::string& tenant) const { return current()->with_keys.contains(tenant); }

std::shared_ptr<const messages::StorageQuotas> Keyring::quotas() const {
  const std::shared_ptr<const Keys> keys = current();
  return {keys, file_ ? &keys->quotas : nullptr};
}

void Keyring::take(const config::ApiKeys& listed) {
  auto keys = std::make_shared<Keys>(Keys{.tenants = listed.tenants});
  if (operator_key_) keys->holders.try_emplace(sha256(salt_ + sha256(*operator_key_)));
  for (const auto& [tenant, terms] : listed.tenants) {
    if (terms.storage_bytes) keys->quotas.quotas.push_back({tenant, *terms.storage_bytes});
  }
  for (const config::ApiKey& key : listed.keys) {
    keys->with_keys.insert(key.tenant);
    const auto [first, is_new] =
        keys->holders.try_emplace(sha256(salt_ + (key.key.empty() ? key.sha256 : sha256(key.key))),
                                  Keys::Holder{key.tenant, key.role, key.line, key.name});
    const Keys::Holder& other = first->second;
    if (is_new || (other.tenant == key.tenant && other.role == key.role)) continue;
    throw InputError(fmt::format(
        "the keys file {}, line {}: {} has the same key, with another tenant or role", file_->string(),
        key.line, other.line == 0 ? "--api-key" : fmt::format("line {}", other.line)));
  }
  const std::lock_guard lock(mutex_);
  keys_ = std::move(keys);
}

// It compares the text, since Kubernetes changes a Secret by moving a link. A text must be seen twice, so
// that the first half of a file that is being written is not taken for all of it.
void Keyring::reread() {
  try {
    const std::string text = config::read_keys_file(*file_);
    if (std::exchange(last_text_, text) != text) return;
    if (text != taken_text_) {
      const config::ApiKeys listed = config::parse_api_keys(text, *file_);
      take(listed);
      taken_text_ = text;
      for (const std::string& doubt : listed.doubts)
        spdlog::warn("the keys file {}, {}; a gateway would not start with it", file_->string(), doubt);
      spdlog::info("read {} keys from {}", listed.keys.size(), file_->string());
    }
    complaint_.clear();
  } catch (const std::exception& error) {
    if (std::exchange(complaint_, error.what()) != error.what())
      spdlog::error("{}; the earlier keys stay in use", error.what());
  }
}

std::shared_ptr<const Keyring::Keys> Keyring::current() const {
  const std::lock_guard lock(mutex_);
  return keys_;
}

}  // namespace lorafleet::gateway
