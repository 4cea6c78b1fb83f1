// The rules of --adapter, of a name that is taken, and of a restore.
#include "scheduler/store/plans.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <ctime>

#include "scheduler/storage/refusal.h"
#include "scheduler/store/versions.h"

namespace lorafleet::scheduler {
namespace {

using messages::CatalogEntry;

enum class FlagEffect : uint8_t { kNone, kStage, kActivate };

// A restart must undo no upload, rollback or deletion. So a flag's new files go into service only if its last
// ones are in service.
FlagEffect effect_of_flag(const CatalogEntry& entry, const std::string& digest,
                          const std::string& last_digest) {
  const messages::AdapterVersion* active = find_version(entry, entry.active);
  if (active != nullptr && active->digest == digest) return FlagEffect::kNone;
  if (digest == last_digest) {
    if (entry.versions.empty())
      spdlog::warn(
          "--adapter {0} is not loaded, since it was deleted; `lorafleet adapter add {0} PATH` brings it "
          "back",
          entry.name);
    return FlagEffect::kNone;
  }
  if (last_digest.empty() || (active != nullptr && active->digest == last_digest))
    return FlagEffect::kActivate;
  spdlog::warn(
      "the new files of --adapter {0} are only staged, since it was changed or deleted through the API; "
      "`lorafleet adapter activate {0}@{1}` serves them",
      entry.name, entry.last_issued + 1);
  return FlagEffect::kStage;
}

CatalogPlan plan_versions(const Database& database, const NewVersions& versions, const Prepared& prepared,
                          int keep_versions) {
  CatalogPlan plan{.reply = {prepared.call, 200, "Success:"}};
  for (const auto& [name, digest] : versions.digests) {
    CatalogEntry entry = database.find({versions.tenant, name})
                             .value_or(CatalogEntry{.name = name, .tenant = versions.tenant});
    entry.last_issued = database.last_issued({versions.tenant, name});
    if (!entry.versions.empty() && versions.if_taken == NewVersions::IfTaken::kRefuse) {
      throw InputError(fmt::format(
          "the name '{}' is already taken; unload it first, or set load_inplace to replace it", name));
    }
    bool activate = versions.activate;
    if (versions.if_taken == NewVersions::IfTaken::kAddIfFlagChanged) {
      const FlagEffect effect = effect_of_flag(entry, digest, database.flag_digest(name));
      if (effect == FlagEffect::kNone) continue;
      activate = effect == FlagEffect::kActivate;
    }
    add_version(entry,
                {.digest = digest,
                 .source = versions.source,
                 .created_s = std::time(nullptr),
                 .remarks = versions.remarks},
                activate, versions.keep > 0 ? std::min(versions.keep, keep_versions) : keep_versions);
    plan.reply.message += fmt::format(" LoRA adapter '{}' added as version {}.", name, entry.last_issued);
    for (const std::string& warning : prepared.content.at(digest).summary.warnings)
      plan.reply.message += " Warning: " + warning;
    plan.reply.changed.push_back(name);
    plan.entries.push_back(std::move(entry));
  }
  return plan;
}

CatalogPlan plan_restoration(const Database& database, const Restoration& restoration,
                             messages::CallId call) {
  CatalogPlan plan{.reply = {call, 200}};
  std::vector<std::string> differing;
  for (CatalogEntry entry : restoration.backup.manifest.entries) {
    if (const std::optional<CatalogEntry> present = database.find({entry.tenant, entry.name})) {
      if (serves_alike(*present, entry)) {
        plan.reply.unchanged.push_back(full_name(entry));
        continue;
      }
      differing.push_back(full_name(entry));
    }
    entry.last_issued = std::max(entry.last_issued, database.last_issued({entry.tenant, entry.name}));
    plan.reply.changed.push_back(full_name(entry));
    plan.entries.push_back(std::move(entry));
  }
  if (!differing.empty() && !restoration.replace) {
    throw StatusError(409,
                      fmt::format("{} of its names exist here with other versions or settings, such as '{}'; "
                                  "delete them first, or give replace=true (--replace on the command line)",
                                  differing.size(), differing.front()));
  }
  for (const CatalogEntry& entry : restoration.backup.manifest.deleted) {
    const messages::TenantName name{entry.tenant, entry.name};
    if (!database.find(name) && entry.last_issued > database.last_issued(name)) plan.deleted.push_back(entry);
  }
  for (const auto& [what, why] : restoration.backup.left_out) plan.reply.left_out.push_back(why);
  return plan;
}

}  // namespace

CatalogPlan plan_change(const Database& database, const Prepared& prepared, int keep_versions) {
  if (const auto* versions = std::get_if<NewVersions>(&prepared.names))
    return plan_versions(database, *versions, prepared, keep_versions);
  return plan_restoration(database, std::get<Restoration>(prepared.names), prepared.call);
}

}  // namespace lorafleet::scheduler
