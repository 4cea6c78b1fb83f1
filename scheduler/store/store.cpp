// Content is on disk before the rows that name it commit.
#include "scheduler/store/store.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <ctime>

#include "scheduler/store/recheck.h"
#include "scheduler/store/refusal.h"
#include "scheduler/store/versions.h"

namespace lorafleet::scheduler {
namespace {

using messages::CatalogEntry;
using messages::Epoch;
namespace fs = std::filesystem;

Descriptor lock_data_folder(const fs::path& folder) {
  fs::create_directories(folder);
  if (auto lock = try_lock(folder)) return std::move(*lock);
  throw InputError(fmt::format(
      "the data folder {} is locked by another scheduler; stop that one, or give this one another --data-dir",
      folder.string()));
}

}  // namespace

Store::Store(const config::SchedulerSettings& settings, const BaseModel& base) try
    : settings_(settings),
      lock_(lock_data_folder(settings_.data_dir)),
      database_(settings_.data_dir / "catalog.sqlite"),
      content_(settings_.data_dir),
      inspector_(base),
      intake_(settings_, inspector_, content_.scratch()),
      first_epoch_{database_.count_start() << 32} {
  for (const fs::path& root : settings_.adapter_roots) {
    std::error_code ignored;
    if (!fs::is_directory(root, ignored))
      throw InputError(fmt::format("--adapter-root {} is not a folder", root.string()));
  }
} catch (const std::system_error& error) {
  throw InputError(
      fmt::format("cannot use the data folder {}: {}", settings.data_dir.string(), error.code().message()));
}

StoreChange Store::open() {
  add_command_line_adapters();
  StoreChange change{.names = {.added = database_.entries()}};
  std::set<std::string> named;
  for (const messages::CatalogEntry& entry : change.names.added) {
    for (const messages::AdapterVersion& version : entry.versions) named.insert(version.digest);
  }
  auto [stored, faults] = recheck(database_, content_, inspector_, named);
  faults_ = std::move(faults);
  for (const auto& [digest, checked] : stored) change.content.push_back({digest, checked.size});
  for (const auto& [digest, fault] : faults_) change.content.push_back({.digest = digest, .servable = false});
  for (messages::CatalogEntry& entry : change.names.added) {
    for (messages::AdapterVersion& version : entry.versions) {
      if (const auto found = stored.find(version.digest); found != stored.end()) {
        version.summary = found->second.summary;
        continue;
      }
      version.summary.error = faults_.at(version.digest);
      spdlog::error("the stored adapter '{}@{}' is not served: {}", full_name(entry), version.number,
                    version.summary.error);
    }
  }
  return change;
}

void Store::add_command_line_adapters() {
  std::set<std::string> seen;
  for (const config::NamedAdapter& flag : settings_.adapters) {
    try {
      if (!seen.insert(flag.name).second) throw InputError("that name is given twice");
      commit_or_throw(intake_.prepare_flag(flag));
    } catch (const std::exception& error) {
      throw InputError(
          fmt::format("cannot load adapter '{}' from {}: {}", flag.name, flag.path, error.what()));
    }
  }
}

StoreOutcome Store::commit(const Prepared& prepared) {
  try {
    return commit_or_throw(prepared);
  } catch (const std::exception& error) {
    return {.reply = refusal(prepared.call, prepared.failure, error)};
  }
}

StoreOutcome Store::commit_or_throw(const Prepared& prepared) {
  StoreOutcome outcome = std::visit([&](const auto& names) { return plan(names, prepared); }, prepared.names);
  std::vector<CatalogEntry>& entries = outcome.change.names.added;
  const auto* versions = std::get_if<NewVersions>(&prepared.names);
  std::vector<std::string> digests;
  digests.reserve(prepared.content.size());
  for (const auto& [digest, checked] : prepared.content) digests.push_back(digest);
  try {
    content_.add(prepared.scratch->path(), digests);
    database_.transact([&] {
      for (const auto& [digest, checked] : prepared.content) database_.put_content(checked);
      for (const CatalogEntry& entry : entries) database_.put(entry);
      if (versions == nullptr || versions->if_taken != NewVersions::IfTaken::kAddIfFlagChanged) return;
      for (const auto& [name, digest] : versions->digests) database_.set_flag_digest(name, digest);
    });
  } catch (const std::system_error&) {
    // After any other error the rows may be on disk after all, so the next start decides.
    for (const std::string& digest : digests) {
      if (!database_.find_content(digest) && !faults_.contains(digest)) collect(digest);
    }
    throw;
  }

  std::set<messages::TenantName> repaired;
  for (const auto& [digest, checked] : prepared.content) {
    outcome.change.content.push_back({digest, checked.size});
    if (faults_.erase(digest) == 0) continue;
    for (messages::TenantName& name : database_.names_with(digest)) repaired.insert(std::move(name));
  }
  for (const CatalogEntry& entry : entries) {
    repaired.erase({entry.tenant, entry.name});
    if (versions == nullptr) continue;
    const messages::AdapterVersion& added = entry.versions.back();
    spdlog::info("loaded adapter '{}' as version {}, digest {:.12}", full_name(entry), added.number,
                 added.digest);
    for (const std::string& warning : prepared.content.at(added.digest).summary.warnings)
      spdlog::warn("adapter '{}': {}", full_name(entry), warning);
  }
  if (versions == nullptr) spdlog::info("restored {} adapters from a backup", entries.size());
  for (const messages::TenantName& name : repaired) entries.push_back(existing(name));
  for (CatalogEntry& entry : entries) add_summaries(entry);
  return outcome;
}

StoreOutcome Store::plan(const NewVersions& versions, const Prepared& prepared) const {
  StoreOutcome outcome{.reply = {prepared.call, 200, "Success:"}};
  for (const auto& [name, digest] : versions.digests) {
    CatalogEntry entry = database_.find({versions.tenant, name})
                             .value_or(CatalogEntry{.name = name, .tenant = versions.tenant});
    if (!entry.versions.empty() && versions.if_taken == NewVersions::IfTaken::kRefuse) {
      throw InputError(fmt::format(
          "the name '{}' is already taken; unload it first, or set load_inplace to replace it", name));
    }
    // A restart with the same flag must not undo an upload or a rollback.
    if (versions.if_taken == NewVersions::IfTaken::kAddIfFlagChanged) {
      const messages::AdapterVersion* active = find_version(entry, entry.active);
      if (database_.flag_digest(name) == digest || (active != nullptr && active->digest == digest)) continue;
    }
    add_version(entry, {.digest = digest, .source = versions.source, .created_s = std::time(nullptr)},
                versions.activate, settings_.keep_versions);
    outcome.reply.message += fmt::format(" LoRA adapter '{}' added as version {}.", name, entry.last_issued);
    for (const std::string& warning : prepared.content.at(digest).summary.warnings)
      outcome.reply.message += " Warning: " + warning;
    outcome.reply.changed.push_back(name);
    outcome.change.names.added.push_back(std::move(entry));
  }
  return outcome;
}

StoreOutcome Store::plan(const Restoration& restoration, const Prepared& prepared) const {
  StoreOutcome outcome{.reply = {prepared.call, 200}};
  std::vector<std::string> differing;
  for (CatalogEntry entry : restoration.entries) {
    if (const std::optional<CatalogEntry> present = database_.find({entry.tenant, entry.name})) {
      if (serves_alike(*present, entry)) {
        outcome.reply.unchanged.push_back(full_name(entry));
        continue;
      }
      differing.push_back(full_name(entry));
      entry.last_issued = std::max(entry.last_issued, present->last_issued);
    }
    outcome.reply.changed.push_back(full_name(entry));
    outcome.change.names.added.push_back(std::move(entry));
  }
  if (!differing.empty() && !restoration.replace) {
    throw StatusError(409,
                      fmt::format("{} of its names exist here with other versions or settings, such as '{}'; "
                                  "delete them first, or give replace=true (--replace on the command line)",
                                  differing.size(), differing.front()));
  }
  return outcome;
}

StoreOutcome Store::answer(Epoch /*gateway*/, const messages::RemoveAdapter& call) {
  try {
    const size_t at = call.name.find('@');
    CatalogEntry entry = existing({call.tenant, call.name.substr(0, at)});
    if (at == std::string::npos) {
      entry.versions.clear();
    } else {
      remove_version(entry, std::string_view(call.name).substr(at + 1));
    }
    StoreOutcome outcome{
        .reply = {call.call, 200, fmt::format("Success: LoRA adapter '{}' removed.", call.name)}};
    if (entry.versions.empty()) {
      database_.transact([&] { database_.remove({entry.tenant, entry.name}); });
      if (entry.tenant.empty()) {
        outcome.change.names.removed = {entry.name};
      } else {
        outcome.change.names.removed_private = {{entry.tenant, entry.name}};
      }
    } else {
      database_.transact([&] { database_.put(entry); });
      outcome.change.names.added = {entry};
    }
    spdlog::info("unloaded adapter '{}{}'", full_name(entry), call.name.substr(entry.name.size()));
    return outcome;
  } catch (const std::exception& error) {
    return {.reply = refusal(call.call, fmt::format("cannot unload adapter '{:.270}'", call.name), error)};
  }
}

StoreOutcome Store::answer(Epoch /*gateway*/, const messages::ChangeAdapter& call) {
  try {
    CatalogEntry entry = existing({call.tenant, call.name});
    apply_change(entry, call);
    database_.transact([&] { database_.put(entry); });
    spdlog::info("changed adapter '{}': active version {}, canary {} at {}{}", full_name(entry), entry.active,
                 entry.canary, entry.canary_share, entry.disabled ? ", disabled" : "");
    return {.change = {.names = {.added = {entry}}}, .reply = {call.call, 200, "", {entry.name}}};
  } catch (const std::exception& error) {
    return {.reply = refusal(call.call, fmt::format("cannot change adapter '{:.256}'", call.name), error)};
  }
}

StoreOutcome Store::answer(Epoch gateway, const messages::ReadBackup& call) {
  const bool begins = call.transfer == messages::CallId{};
  const messages::CallId transfer = begins ? call.call : call.transfer;
  StoreOutcome outcome{.reply = {call.call, 200}};
  try {
    if (begins) {
      require_room_for_transfer(backups_.size());
      backups_.try_emplace({gateway, transfer}, content_, database_.entries());
    }
    const auto backup = backups_.find({gateway, transfer});
    if (backup == backups_.end()) throw StatusError(503, "the link to the scheduler broke");
    outcome.reply.bytes = backup->second.next_chunk();
  } catch (const std::exception& error) {
    outcome.reply = refusal(call.call, "cannot make the backup", error);
  }
  if (outcome.reply.bytes.empty()) abandon(gateway, transfer);
  return outcome;
}

void Store::abandon(Epoch gateway, std::optional<messages::CallId> transfer) {
  std::erase_if(backups_, [&](const auto& entry) {
    return entry.first.first == gateway && (!transfer || entry.first.second == transfer);
  });
  for (const std::string& digest : std::exchange(collect_after_backups_, {})) collect(digest);
}

void Store::collect(const std::string& digest) {
  if (std::ranges::any_of(backups_, [&](const auto& entry) { return entry.second.holds(digest); })) {
    collect_after_backups_.insert(digest);
    return;
  }
  try {
    if (!database_.names_with(digest).empty()) return;
    // The files go first, which makes room on a full disk. A row without files is collected after a restart.
    content_.remove(digest);
    faults_.erase(digest);
    database_.transact([&] { database_.remove_content(digest); });
  } catch (const std::exception& error) {
    spdlog::warn("cannot delete unused adapter content: {}", error.what());
  }
}

CatalogEntry Store::existing(const messages::TenantName& name) const {
  std::optional<CatalogEntry> entry = database_.find(name);
  if (!entry && database_.find({.name = name.name}))
    throw StatusError(403, "it is shared, so only an operator who names no tenant may change it");
  if (!entry) throw NotFoundError("no adapter has that name");
  add_summaries(*entry);
  return *entry;
}

void Store::add_summaries(CatalogEntry& entry) const {
  for (messages::AdapterVersion& version : entry.versions) {
    if (const auto fault = faults_.find(version.digest); fault != faults_.end()) {
      version.summary = {.error = fault->second};
    } else if (auto checked = database_.find_content(version.digest)) {
      version.summary = std::move(checked->summary);
    }
  }
}

}  // namespace lorafleet::scheduler
