// Brings adapters as far as the store's door: received, unpacked, checked and synced in a scratch folder.
// This is the slow part of adding one, and it touches neither the database nor stored content.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <variant>

#include "config/settings.h"
#include "messages/frame.h"
#include "scheduler/storage/disk.h"
#include "scheduler/storage/room.h"
#include "scheduler/store/backup/reader.h"
#include "scheduler/store/inspector.h"
#include "scheduler/store/source.h"

namespace lorafleet::scheduler {

struct NewVersions {
  enum class IfTaken : uint8_t { kRefuse, kAdd, kAddIfFlagChanged };

  std::vector<std::pair<std::string, std::string>> digests;  // By name.
  std::string tenant;
  std::string source;
  bool activate = true;
  IfTaken if_taken = IfTaken::kAdd;
  int keep = 0;  // 0 leaves it to --keep-versions.
  messages::Remarks remarks;
};

struct Restoration {
  UnpackedBackup backup;
  bool replace = false;
};

struct Prepared {
  messages::CallId call = {};
  std::string failure;                           // How a refusal begins.
  std::shared_ptr<const ScratchFolder> scratch;  // Has a folder for each content, named by its digest.
  std::map<std::string, CheckedContent> content;
  std::variant<NewVersions, Restoration> names;
  std::string by = "--adapter";  // Who asks for it.
};

// A training run's weights, as a PEFT folder.
struct Publication {
  std::string run;
  std::string tenant;
  std::string name;
  std::string by;
  bool activate = true;
  std::shared_ptr<const ScratchFolder> folder;
};

// The call's answer, or what the store is to commit and answer.
using IntakeOutcome = std::variant<messages::CallReply, Prepared>;

// Its calls block on the disk and on downloads. One thread at a time.
class Intake {
 public:
  Intake(const config::SchedulerSettings& settings, Inspector& inspector, DiskRoom& room,
         std::filesystem::path scratch)
      : settings_(settings), inspector_(inspector), room_(room), scratch_(std::move(scratch)) {}

  // Throws InputError.
  Prepared prepare_flag(const config::NamedAdapter& flag);

  IntakeOutcome prepare(const Publication& publication);
  IntakeOutcome answer(messages::Epoch gateway, const messages::AddAdapter& call);
  IntakeOutcome answer(messages::Epoch gateway, const messages::BeginUpload& call);
  IntakeOutcome answer(messages::Epoch gateway, const messages::BeginRestore& call);
  IntakeOutcome answer(messages::Epoch gateway, const messages::UploadChunk& chunk);
  // One transfer, or all of that gateway.
  void abandon(messages::Epoch gateway, std::optional<messages::CallId> transfer);

 private:
  struct Transfer {
    std::variant<messages::BeginUpload, messages::BeginRestore> begun;
    std::string failure;
    std::shared_ptr<const ScratchFolder> scratch;
    uint64_t bytes = 0;
  };

  void require_room_for(const std::string& tenant) const;
  void require_quota(const std::string& tenant, uint64_t bytes) const;
  void require_within_limit(uint64_t bytes) const;
  model::ImportOptions import_options(const Prepared& prepared, const std::string& qkv_layout) const;
  Prepared prepare_path(const config::NamedAdapter& adapter, const Loader& loader,
                        NewVersions::IfTaken if_taken);
  void prepare_versions(Prepared& prepared, const std::string& name,
                        const std::vector<model::ImportedAdapter>& adapters, NewVersions versions);
  void prepare_restoration(Prepared& prepared, bool replace);

  const config::SchedulerSettings& settings_;
  Inspector& inspector_;
  DiskRoom& room_;
  std::filesystem::path scratch_;
  std::map<std::pair<messages::Epoch, messages::CallId>, Transfer> transfers_;
};

}  // namespace lorafleet::scheduler
