// Numbering, pruning, rollback and the canary.
#include "scheduler/store/versions.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <climits>

#include "base/error.h"
#include "base/sha.h"
#include "base/utf8.h"
#include "config/api_keys.h"

namespace lorafleet::scheduler {
namespace {

using messages::AdapterVersion;
using messages::CatalogEntry;

constexpr size_t kMaxNameBytes = 256;

const AdapterVersion& kept_version(const CatalogEntry& entry, std::string_view digits) {
  if (const AdapterVersion* version = find_version(entry, digits)) return *version;
  std::vector<int> numbers(entry.versions.size());
  std::ranges::transform(entry.versions, numbers.begin(), &AdapterVersion::number);
  throw NotFoundError(fmt::format("it has no version {:.20}; it has {}", digits, fmt::join(numbers, ", ")));
}

int servable(const CatalogEntry& entry, int number) {
  const std::string& error = kept_version(entry, std::to_string(number)).summary.error;
  if (!error.empty()) throw InputError(fmt::format("version {} cannot be served: {}", number, error));
  return number;
}

void check_canary(const CatalogEntry& entry) {
  if (!(entry.canary_share >= 0 && entry.canary_share <= 1))
    throw InputError(fmt::format("canary_share must be from 0 to 1, not {}", entry.canary_share));
  if (entry.canary == 0 && entry.canary_share > 0) throw InputError("canary_share needs a canary_version");
  if (entry.canary == 0) return;
  if (entry.active == 0) throw InputError("a canary needs an active version to take the other requests");
  if (entry.canary == entry.active)
    throw InputError(fmt::format("version {} is active, so it cannot be the canary", entry.canary));
}

}  // namespace

void check_name(const std::string& name) {
  if (name.empty() || name.size() > kMaxNameBytes) {
    throw InputError(
        fmt::format("a name has 1 to {} bytes, and this one has {}", kMaxNameBytes, name.size()));
  }
  if (const size_t at = name.find_first_of(",@:"); at != std::string::npos) {
    throw InputError(fmt::format("a name may not hold '{}'", name[at]));
  }
  if (std::ranges::any_of(name, [](unsigned char c) { return c < ' ' || c == 0x7f; })) {
    throw InputError("a name may not hold a control character");
  }
  require_utf8(name, "the name");
}

void check_tenant(const std::string& tenant) {
  if (!tenant.empty() && !config::is_tenant_name(tenant))
    throw InputError(fmt::format("a tenant's name must be {}", config::kTenantNameRule));
}

std::string full_name(const CatalogEntry& entry) {
  return entry.tenant.empty() ? entry.name : entry.tenant + ":" + entry.name;
}

void add_version(CatalogEntry& entry, AdapterVersion version, bool activate, int keep) {
  if (entry.last_issued == INT_MAX) throw InputError("the name has used up its version numbers");
  version.number = ++entry.last_issued;
  if (activate) entry.active = version.number;
  entry.versions.push_back(std::move(version));
  for (auto oldest = entry.versions.begin();
       std::ssize(entry.versions) > keep && oldest->number != entry.last_issued;) {
    const bool in_use = oldest->number == entry.active || oldest->number == entry.canary;
    oldest = in_use ? std::next(oldest) : entry.versions.erase(oldest);
  }
}

void remove_version(CatalogEntry& entry, std::string_view digits) {
  const int number = kept_version(entry, digits).number;
  if (number == entry.active)
    throw InputError("that version is active; activate another first, or delete the whole name");
  if (number == entry.canary) throw InputError("that version is the canary; end the canary first");
  std::erase_if(entry.versions, [number](const AdapterVersion& version) { return version.number == number; });
}

void apply_change(CatalogEntry& entry, const messages::ChangeAdapter& change) {
  if (change.active) entry.active = servable(entry, *change.active);
  if (entry.active == entry.canary || change.canary == 0) {
    entry.canary = 0;
    entry.canary_share = 0;
  }
  if (change.canary > 0) {
    const int canary = servable(entry, *change.canary);
    if (entry.canary == 0 && !change.canary_share) throw InputError("a new canary needs a canary_share");
    entry.canary = canary;
  }
  entry.canary_share = change.canary_share.value_or(entry.canary_share);
  entry.disabled = change.disabled.value_or(entry.disabled);
  check_canary(entry);
}

void check_entry(const CatalogEntry& entry) {
  check_name(entry.name);
  check_tenant(entry.tenant);
  if (entry.versions.empty()) throw InputError("it has no version");
  int previous = 0;
  for (const AdapterVersion& version : entry.versions) {
    if (version.number <= previous || version.number > entry.last_issued)
      throw InputError(fmt::format("its version {} is out of order", version.number));
    if (!is_digest(version.digest))
      throw InputError(fmt::format("its version {} has no digest", version.number));
    previous = version.number;
  }
  for (const int number : {entry.active, entry.canary}) {
    if (number != 0 && find_version(entry, number) == nullptr)
      throw InputError(fmt::format("it lacks version {}", number));
  }
  check_canary(entry);
}

bool serves_alike(const CatalogEntry& one, const CatalogEntry& other) {
  const auto same = [](const AdapterVersion& a, const AdapterVersion& b) {
    return a.number == b.number && a.digest == b.digest;
  };
  return one.active == other.active && one.canary == other.canary && one.canary_share == other.canary_share &&
         one.disabled == other.disabled && std::ranges::equal(one.versions, other.versions, same);
}

}  // namespace lorafleet::scheduler
