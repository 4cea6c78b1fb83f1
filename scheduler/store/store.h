// The data folder: adapters are named here, and outlive the process.
#pragma once

#include <map>
#include <set>

#include "config/settings.h"
#include "scheduler/orders.h"
#include "scheduler/router/adapter_refs.h"
#include "scheduler/store/backup/writer.h"
#include "scheduler/store/database.h"
#include "scheduler/store/intake.h"
#include "scheduler/store/stamp.h"
#include "scheduler/usage/service.h"

namespace lorafleet::scheduler {

struct StoreOutcome {
  StoreChange change;  // Empty unless the reply's status is 200.
  messages::CallReply reply;
  // Of a restore: the unpacked backup, whose jobs and usage are to go in before the reply is sent.
  std::shared_ptr<const ScratchFolder> records;
};

inline constexpr const char* kBaseFact = "base";  // Its value is the digest of the base's weights.

// Its calls block on the disk. Once it is open, it, its intake and its usage may each have a thread.
class Store {
 public:
  // Locks the folder. Throws InputError if another scheduler has it, or if it cannot be used.
  Store(const config::SchedulerSettings& settings, const BaseModel& base);

  // Above every epoch that an earlier scheduler on this folder issued.
  messages::Epoch first_epoch() const { return first_epoch_; }
  const ContentFolder& content() const { return content_; }
  DiskRoom& room() { return room_; }
  Intake& intake() { return intake_; }
  UsageService& usage() { return usage_; }

  bool has_adapters() const { return database_.has_versions(); }
  // The digest of the base's weights, if one is recorded for this model or any adapter is stored.
  std::string base_digest() const;
  void set_base_digest(const std::string& digest);

  // Adds the adapters of the command line, and returns all that the folder then holds. Throws InputError for
  // one of those that is unusable. A stored one that has become so is left on disk, and not served.
  StoreChange open();

  StoreOutcome commit(const Prepared& prepared);
  StoreOutcome answer(messages::Epoch gateway, const messages::RemoveAdapter& call);
  StoreOutcome answer(messages::Epoch gateway, const messages::ChangeAdapter& call);
  StoreOutcome answer(messages::Epoch gateway, const messages::ReadBackup& call);
  StoreOutcome answer(messages::Epoch gateway, const messages::ReadChanges& call);
  StoreOutcome obey(const StoreOrder& order);  // It has no reply.
  // One backup, or all of that gateway.
  void abandon(messages::Epoch gateway, std::optional<messages::CallId> transfer);

  // Deletes the content, unless a version has it again. A backup that holds it delays that.
  void collect(const std::string& digest);

 private:
  void add_command_line_adapters();
  bool is_stored_from(const config::NamedAdapter& flag) const;
  void change(const std::function<void()>& write);
  // Stores the entries, and logs what that changes. `also` writes in the same transaction.
  void put_entries(const std::vector<messages::CatalogEntry>& entries, const std::string& by,
                   const std::function<void()>& also = {});
  void count_bytes(const std::vector<messages::CatalogEntry>& changed);
  StoreChange verify(const std::string& digest);

  StoreOutcome commit_or_throw(const Prepared& prepared);
  messages::CatalogEntry existing(const messages::TenantName& name) const;
  void add_summaries(messages::CatalogEntry& entry) const;

  config::SchedulerSettings settings_;
  Descriptor lock_;
  std::string fingerprint_;
  CatalogStamp stamp_;
  DiskRoom room_;
  Database database_;
  ContentFolder content_;
  Inspector inspector_;
  Intake intake_;
  UsageService usage_{settings_.data_dir};
  messages::Epoch first_epoch_ = {};
  std::map<std::string, Time> verified_;       // When each digest last was.
  std::map<std::string, std::string> faults_;  // Why content cannot be served, by digest.
  std::map<std::pair<messages::Epoch, messages::CallId>, BackupWriter> backups_;
  std::set<std::string> collect_after_backups_;
};

}  // namespace lorafleet::scheduler
