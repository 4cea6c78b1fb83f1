// Content is on disk before the rows that name it commit.
#include "scheduler/store/store.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <ctime>

#include "base/logging.h"
#include "messages/decode.h"
#include "scheduler/storage/refusal.h"
#include "scheduler/store/plans.h"
#include "scheduler/store/recheck.h"
#include "scheduler/store/remarks.h"
#include "scheduler/store/versions.h"

namespace lorafleet::scheduler {
namespace {

using messages::CatalogEntry;
using messages::Epoch;
namespace fs = std::filesystem;

constexpr const char* kModelFact = "model";  // Its value is the fingerprint.
constexpr std::chrono::minutes kVerifyAgainAfter{1};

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
      fingerprint_(fingerprint_of(base.spec)),
      stamp_(settings_.data_dir, settings_.accept_catalog),
      room_(settings_.data_dir),
      database_(settings_.data_dir / kCatalogFile),
      content_(settings_.data_dir),
      inspector_(base),
      intake_(settings_, inspector_, room_, content_.scratch()) {
  stamp_.check(database_.changes());
  room_.even_if_full([this] { first_epoch_ = Epoch{database_.count_start() << 32}; });
  for (const fs::path& root : settings_.adapter_roots) {
    std::error_code ignored;
    if (!fs::is_directory(root, ignored))
      throw InputError(fmt::format("--adapter-root {} is not a folder", root.string()));
  }
} catch (const std::system_error& error) {
  throw InputError(
      fmt::format("cannot use the data folder {}: {}", settings.data_dir.string(), error.code().message()));
}

void Store::change(const std::function<void()>& write) {
  database_.transact([&] {
    write();
    database_.count_change();
  });
  stamp_.write(database_.changes());
}

void Store::put_entries(const std::vector<CatalogEntry>& entries, const std::string& by,
                        const std::function<void()>& also) {
  std::vector<messages::LoggedChange> changes;
  for (const CatalogEntry& entry : entries) {
    std::string what =
        describe_change(database_.find({entry.tenant, entry.name}).value_or(CatalogEntry{}), entry);
    if (!what.empty())
      changes.push_back({0, std::time(nullptr), entry.tenant, entry.name, by, std::move(what)});
  }
  change([&] {
    for (const CatalogEntry& entry : entries) database_.put(entry);
    for (const messages::LoggedChange& logged : changes) database_.log(logged);
    if (also) also();
  });
  for (const messages::LoggedChange& logged : changes) {
    log_with(LogFields()
                 .text("adapter", logged.name)
                 .text("tenant", logged.tenant)
                 .text("by", by)
                 .text("change", logged.what),
             spdlog::level::info, "adapter '{}': {} {}",
             full_name({.name = logged.name, .tenant = logged.tenant}), by, logged.what);
  }
}

void Store::count_bytes(const std::vector<CatalogEntry>& changed) {
  std::set<std::string> tenants;
  for (const CatalogEntry& entry : changed) {
    if (!entry.tenant.empty() && tenants.insert(entry.tenant).second)
      room_.set_used(entry.tenant, DiskRoom::Use::kAdapters, database_.bytes_of(entry.tenant));
  }
}

std::string Store::base_digest() const {
  std::map<std::string, std::string> facts = database_.facts();
  return facts[kModelFact] == fingerprint_ || has_adapters() ? facts[kBaseFact] : "";
}

// What a check showed may depend on the weights.
void Store::set_base_digest(const std::string& digest) {
  const std::string before = database_.facts()[kBaseFact];
  if (digest == before && database_.facts()[kModelFact] == fingerprint_) return;
  room_.even_if_full([&] {
    change([&] {
      if (!before.empty() && digest != before) database_.forget_checks();
      database_.set_fact(kBaseFact, digest);
      database_.set_fact(kModelFact, fingerprint_);
    });
  });
}

StoreChange Store::open() {
  add_command_line_adapters();
  StoreChange change{.names = {.added = database_.entries()}, .facts = database_.facts()};
  std::set<std::string> named;
  for (const messages::CatalogEntry& entry : change.names.added) {
    for (const messages::AdapterVersion& version : entry.versions) named.insert(version.digest);
  }
  auto [stored, faults] = recheck(database_, content_, inspector_, named);
  faults_ = std::move(faults);
  count_bytes(change.names.added);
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
      if ((dynamic_cast<const NotFoundError*>(&error) != nullptr || is_full_disk(error)) &&
          is_stored_from(flag)) {
        spdlog::warn("--adapter {} is served as it is stored: {}", flag.name, error.what());
        continue;
      }
      throw InputError(
          fmt::format("cannot load adapter '{}' from {}: {}", flag.name, flag.path, error.what()));
    }
  }
}

bool Store::is_stored_from(const config::NamedAdapter& flag) const {
  const std::optional<CatalogEntry> entry = database_.find({.name = flag.name});
  return entry && std::ranges::count(entry->versions, flag.path, &messages::AdapterVersion::source) > 0;
}

StoreOutcome Store::commit(const Prepared& prepared) {
  try {
    return commit_or_throw(prepared);
  } catch (const std::exception& error) {
    return {.reply = refusal(prepared.call, prepared.failure, error)};
  }
}

StoreOutcome Store::commit_or_throw(const Prepared& prepared) {
  CatalogPlan plan = plan_change(database_, prepared, settings_.keep_versions);
  StoreOutcome outcome{.change = {.names = {.added = std::move(plan.entries)}},
                       .reply = std::move(plan.reply)};
  std::vector<CatalogEntry>& entries = outcome.change.names.added;
  const auto* versions = std::get_if<NewVersions>(&prepared.names);
  if (versions != nullptr) {
    uint64_t bytes = 0;
    for (const auto& [digest, checked] : prepared.content) bytes += checked.summary.bytes;
    room_.require_quota(versions->tenant, bytes);
  }
  std::vector<std::string> digests;
  digests.reserve(prepared.content.size());
  for (const auto& [digest, checked] : prepared.content) digests.push_back(digest);
  try {
    content_.add(prepared.scratch->path(), digests);
    put_entries(entries, prepared.by, [&] {
      for (const auto& [digest, checked] : prepared.content) database_.put_content(checked);
      for (const CatalogEntry& entry : plan.deleted) database_.put(entry);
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

  count_bytes(entries);
  if (const auto* restoration = std::get_if<Restoration>(&prepared.names)) {
    outcome.records = prepared.scratch;
    for (const auto& [digest, why] : restoration->backup.left_out) {
      if (!is_digest(digest) || database_.find_content(digest)) continue;
      faults_[digest] = "its files were damaged when the backup was made";
      outcome.change.content.push_back({.digest = digest, .servable = false});
    }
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

StoreOutcome Store::obey(const StoreOrder& order) {
  try {
    if (const auto* suspect = std::get_if<VerifyContent>(&order)) return {verify(suspect->digest)};
    const auto& fact = std::get<SaveFact>(order);
    if (fact.key == kBaseFact) {
      set_base_digest(fact.value);
    } else {
      room_.even_if_full([&] { change([&] { database_.set_fact(fact.key, fact.value); }); });
    }
  } catch (const std::exception& error) {
    spdlog::error("cannot use the catalog: {}", error.what());
  }
  return {};
}

StoreChange Store::verify(const std::string& digest) {
  const Time now = Time::clock::now();
  std::erase_if(verified_, [now](const auto& entry) { return now - entry.second > kVerifyAgainAfter; });
  if (faults_.contains(digest) || !verified_.emplace(digest, now).second) return {};
  StoreChange change;
  try {
    content_.open_verified(digest);
  } catch (const InputError& error) {
    faults_[digest] = fmt::format("{}; upload it again", error.what());
    for (const messages::TenantName& name : database_.names_with(digest)) {
      spdlog::error("the stored adapter '{}' is damaged, in content/{}: {}",
                    full_name(change.names.added.emplace_back(existing(name))), digest, faults_[digest]);
    }
  }
  return change;
}

StoreOutcome Store::answer(Epoch /*gateway*/, const messages::RemoveAdapter& call) {
  try {
    const size_t at = call.name.find('@');
    CatalogEntry entry = existing({call.tenant, call.name.substr(0, at)});
    if (at == std::string::npos) {
      entry = {.name = entry.name, .last_issued = entry.last_issued, .tenant = entry.tenant};
    } else {
      remove_version(entry, std::string_view(call.name).substr(at + 1));
    }
    StoreOutcome outcome{
        .reply = {call.call, 200, fmt::format("Success: LoRA adapter '{}' removed.", call.name)}};
    room_.even_if_full([&] { put_entries({entry}, call.by); });
    count_bytes({entry});
    if (entry.versions.empty()) {
      if (entry.tenant.empty()) {
        outcome.change.names.removed = {entry.name};
      } else {
        outcome.change.names.removed_private = {{entry.tenant, entry.name}};
      }
    } else {
      outcome.change.names.added = {entry};
    }
    return outcome;
  } catch (const std::exception& error) {
    return {.reply = refusal(call.call, fmt::format("cannot unload adapter '{:.270}'", call.name), error)};
  }
}

StoreOutcome Store::answer(Epoch /*gateway*/, const messages::ChangeAdapter& call) {
  try {
    CatalogEntry entry = existing({call.tenant, call.name.substr(0, call.name.find('@'))});
    apply_change(entry, call);
    room_.even_if_full([&] { put_entries({entry}, call.by); });
    return {.change = {.names = {.added = {entry}}}, .reply = {call.call, 200, "", {entry.name}}};
  } catch (const std::exception& error) {
    return {.reply = refusal(call.call, fmt::format("cannot change adapter '{:.256}'", call.name), error)};
  }
}

StoreOutcome Store::answer(Epoch /*gateway*/, const messages::ReadChanges& call) {
  try {
    return {.reply = {.call = call.call, .status = 200, .bytes = encode(database_.read_log(call))}};
  } catch (const std::exception& error) {
    return {.reply = refusal(call.call, "cannot read the log of changes", error)};
  }
}

StoreOutcome Store::answer(Epoch gateway, const messages::ReadBackup& call) {
  const bool begins = call.transfer == messages::CallId{};
  const messages::CallId transfer = begins ? call.call : call.transfer;
  StoreOutcome outcome{.reply = {call.call, 200}};
  try {
    if (begins) {
      require_room_for_transfer(backups_.size());
      backups_.try_emplace({gateway, transfer}, settings_.data_dir, content_, database_.entries(),
                           database_.deleted_entries());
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
