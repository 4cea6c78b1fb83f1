// Numbering, pruning, rollback and the canary.
#include "scheduler/store/versions.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <climits>
#include <utility>

#include "base/error.h"
#include "base/sha.h"
#include "base/strings/utf8.h"
#include "config/api_keys.h"
#include "scheduler/store/remarks.h"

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

AdapterVersion& version_numbered(CatalogEntry& entry, int number) {
  return *std::ranges::find(entry.versions, number, &AdapterVersion::number);
}

// A rollback keeps the history, so that another goes further back and not to the version that it left.
void make_active(CatalogEntry& entry, int number) {
  const AdapterVersion* before = find_version(entry, entry.active);
  if (number != entry.active && (before == nullptr || before->replaced != number))
    version_numbered(entry, number).replaced = entry.active;
  version_numbered(entry, number).served = true;
  entry.active = number;
}

void drop_version(CatalogEntry& entry, int number) {
  const int replaced = version_numbered(entry, number).replaced;
  std::erase_if(entry.versions, [number](const AdapterVersion& version) { return version.number == number; });
  for (AdapterVersion& version : entry.versions) {
    if (version.replaced == number) version.replaced = replaced == version.number ? 0 : replaced;
  }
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
  entry.versions.push_back(std::move(version));
  if (activate) make_active(entry, entry.last_issued);
  const auto worth_of = [&entry](const AdapterVersion& kept) {
    const bool in_use =
        kept.number == entry.active || kept.number == entry.canary || kept.number == entry.last_issued;
    return std::pair(in_use, kept.served);
  };
  while (std::ssize(entry.versions) > keep) {
    const AdapterVersion& least = *std::ranges::min_element(entry.versions, {}, worth_of);
    if (worth_of(least).first) break;
    drop_version(entry, least.number);
  }
}

void guess_history(CatalogEntry& entry) {
  int before = 0;
  for (AdapterVersion& version : entry.versions) {
    version.served = version.number <= entry.active || version.number == entry.canary;
    version.replaced = version.number <= entry.active ? std::exchange(before, version.number) : 0;
  }
}

void remove_version(CatalogEntry& entry, std::string_view digits) {
  const int number = kept_version(entry, digits).number;
  if (number == entry.active)
    throw InputError("that version is active; activate another first, or delete the whole name");
  if (number == entry.canary) throw InputError("that version is the canary; end the canary first");
  drop_version(entry, number);
}

void apply_change(CatalogEntry& entry, const messages::ChangeAdapter& change) {
  if (const size_t at = change.name.find('@'); at != std::string::npos) {
    AdapterVersion& version =
        version_numbered(entry, kept_version(entry, std::string_view(change.name).substr(at + 1)).number);
    version.remarks = revised(version.remarks, change.note, change.labels);
  }
  if (change.active) make_active(entry, servable(entry, *change.active));
  if (entry.active == entry.canary || change.canary == 0) {
    entry.canary = 0;
    entry.canary_share = 0;
  }
  if (change.canary > 0) {
    const int canary = servable(entry, *change.canary);
    if (entry.canary == 0 && !change.canary_share) throw InputError("a new canary needs a canary_share");
    entry.canary = canary;
    version_numbered(entry, canary).served = true;
  }
  entry.canary_share = change.canary_share.value_or(entry.canary_share);
  entry.disabled = change.disabled.value_or(entry.disabled);
  check_canary(entry);
}

void check_entry(const CatalogEntry& entry) {
  check_name(entry.name);
  check_tenant(entry.tenant);
  int previous = 0;
  for (const AdapterVersion& version : entry.versions) {
    if (version.number <= previous || version.number > entry.last_issued)
      throw InputError(fmt::format("its version {} is out of order", version.number));
    if (!is_digest(version.digest))
      throw InputError(fmt::format("its version {} has no digest", version.number));
    if (version.replaced != 0 && find_version(entry, version.replaced) == nullptr)
      throw InputError(fmt::format("it lacks version {}", version.replaced));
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
