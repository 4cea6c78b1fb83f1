// Copies are what is checked, so a source that changes meanwhile does no harm. A duplicate upload is
// processed like a new one, so nothing shows that it was there.
#include "scheduler/store/intake.h"

#include <fmt/format.h>

#include "base/json.h"
#include "scheduler/jobs/database.h"
#include "scheduler/storage/refusal.h"
#include "scheduler/storage/sqlite.h"
#include "scheduler/store/content.h"
#include "scheduler/store/remarks.h"
#include "scheduler/store/versions.h"
#include "scheduler/usage/service.h"

namespace lorafleet::scheduler {
namespace {

namespace fs = std::filesystem;
using messages::CallReply;
using messages::Epoch;

constexpr int kMaxUploadsOfTenant = 16;
constexpr const char* kBody = "upload";
constexpr const char* kCannotRestore = "cannot restore the backup";

std::string cannot_load(const std::string& name) {
  return fmt::format("cannot load adapter '{:.256}'", name);
}

void sync_content(const Prepared& prepared) {
  std::vector<fs::path> paths;
  for (const auto& [digest, checked] : prepared.content) {
    const fs::path folder = prepared.scratch->path() / digest;
    for (const fs::directory_entry& file : fs::directory_iterator(folder)) paths.push_back(file.path());
    paths.push_back(folder);
  }
  sync_to_disk(paths);
}

// Unlike std::filesystem::copy_file, it reports a full disk as such and copies no permissions.
void copy_bytes(const fs::path& from, const fs::path& to) {
  const MappedFile source(from);
  append_to(to, {reinterpret_cast<const char*>(source.bytes().data()), source.bytes().size()});
}

}  // namespace

Prepared Intake::prepare_flag(const config::NamedAdapter& flag) {
  return prepare_path(flag, {Caller::kCommandLine}, NewVersions::IfTaken::kAddIfFlagChanged);
}

IntakeOutcome Intake::prepare(const Publication& publication) try {
  Prepared prepared{.failure = cannot_load(publication.name),
                    .scratch = std::make_shared<ScratchFolder>(scratch_),
                    .by = publication.by};
  prepare_versions(prepared, publication.name,
                   model::import_adapters(publication.folder->path(), import_options(prepared, "")),
                   {.tenant = publication.tenant,
                    .source = "training run " + publication.run,
                    .activate = publication.activate});
  return prepared;
} catch (const std::exception& error) {
  return refusal({}, cannot_load(publication.name), error);
}

IntakeOutcome Intake::answer(Epoch /*gateway*/, const messages::AddAdapter& call) {
  try {
    Prepared prepared =
        prepare_path({call.name, call.path, call.qkv_layout},
                     {call.private_gateway ? Caller::kPrivateGateway : Caller::kOtherGateway, call.tenant},
                     call.replace ? NewVersions::IfTaken::kAdd : NewVersions::IfTaken::kRefuse);
    prepared.call = call.call;
    prepared.by = call.by;
    std::get<NewVersions>(prepared.names).keep = call.keep;
    return prepared;
  } catch (const std::exception& error) {
    return refusal(call.call, cannot_load(call.name), error);
  }
}

IntakeOutcome Intake::answer(Epoch gateway, const messages::BeginUpload& call) {
  try {
    check_name(call.name);
    check_tenant(call.tenant);
    model::parse_qkv_layout(call.qkv_layout);
    revised({}, call.remarks.note, call.remarks.labels);
    require_within_limit(call.bytes);
    require_room_for(call.tenant);
    require_quota(call.tenant, call.bytes);
    transfers_[{gateway, call.call}] = {call, cannot_load(call.name),
                                        std::make_shared<ScratchFolder>(scratch_)};
    return CallReply{call.call, 200};
  } catch (const std::exception& error) {
    return refusal(call.call, cannot_load(call.name), error);
  }
}

IntakeOutcome Intake::answer(Epoch gateway, const messages::BeginRestore& call) {
  try {
    require_room_for_transfer(transfers_.size());
    transfers_[{gateway, call.call}] = {call, kCannotRestore, std::make_shared<ScratchFolder>(scratch_)};
    return CallReply{call.call, 200};
  } catch (const std::exception& error) {
    return refusal(call.call, kCannotRestore, error);
  }
}

IntakeOutcome Intake::answer(Epoch gateway, const messages::UploadChunk& chunk) {
  auto taken = transfers_.extract({gateway, chunk.transfer});
  if (!taken) return CallReply{chunk.call, 503, "the link to the scheduler broke; nothing was changed"};
  Transfer& transfer = taken.mapped();
  try {
    const auto* upload = std::get_if<messages::BeginUpload>(&transfer.begun);
    const fs::path body = transfer.scratch->path() / kBody;
    transfer.bytes += chunk.bytes.size();
    if (upload != nullptr) {
      require_within_limit(transfer.bytes);
      require_quota(upload->tenant, transfer.bytes);
    }
    // At the end it lies on the disk twice, packed and unpacked.
    room_.require_spare(chunk.bytes.size() + transfer.bytes);
    append_to(body, chunk.bytes);
    if (!chunk.last) {
      transfers_.insert(std::move(taken));
      return CallReply{chunk.call, 200};
    }
    if (transfer.bytes == 0) throw InputError("the request's body is empty");
    Prepared prepared{.call = chunk.call,
                      .failure = transfer.failure,
                      .scratch = transfer.scratch,
                      .by = std::visit([](const auto& begun) { return begun.by; }, transfer.begun)};
    if (upload != nullptr) {
      model::ImportOptions options = import_options(prepared, upload->qkv_layout);
      options.ignore_unknown_keys = upload->ignore_unknown_keys;
      const auto adapters = model::import_adapters(body, options);
      fs::remove(body);
      prepare_versions(prepared, upload->name, adapters,
                       {.tenant = upload->tenant,
                        .source = kBody,
                        .activate = upload->activate,
                        .keep = upload->keep,
                        .remarks = revised({}, upload->remarks.note, upload->remarks.labels)});
    } else {
      prepare_restoration(prepared, std::get<messages::BeginRestore>(transfer.begun).replace);
    }
    return prepared;
  } catch (const std::exception& error) {
    return refusal(chunk.call, transfer.failure, error);
  }
}

void Intake::abandon(Epoch gateway, std::optional<messages::CallId> transfer) {
  std::erase_if(transfers_, [&](const auto& entry) {
    return entry.first.first == gateway && (!transfer || entry.first.second == transfer);
  });
}

// One tenant must not take all the room.
void Intake::require_room_for(const std::string& tenant) const {
  require_room_for_transfer(transfers_.size());
  const auto own = std::ranges::count_if(transfers_, [&](const auto& entry) {
    const auto* upload = std::get_if<messages::BeginUpload>(&entry.second.begun);
    return upload != nullptr && upload->tenant == tenant;
  });
  if (!tenant.empty() && own >= kMaxUploadsOfTenant)
    throw StatusError(429, fmt::format("{} of this tenant's uploads are under way already", own));
}

// Its other uploads count too.
void Intake::require_quota(const std::string& tenant, uint64_t bytes) const {
  for (const auto& [id, transfer] : transfers_) {
    const auto* upload = std::get_if<messages::BeginUpload>(&transfer.begun);
    if (upload != nullptr && upload->tenant == tenant) bytes += transfer.bytes;
  }
  room_.require_quota(tenant, bytes);
}

void Intake::require_within_limit(uint64_t bytes) const {
  if (bytes <= settings_.max_adapter_bytes) return;
  throw model::AdapterTooLargeError(
      fmt::format("the upload has at least {} bytes, over the limit of {} (--max-adapter-bytes)", bytes,
                  settings_.max_adapter_bytes));
}

model::ImportOptions Intake::import_options(const Prepared& prepared, const std::string& qkv_layout) const {
  const fs::path unpacked = prepared.scratch->path() / "unpacked";
  fs::create_directory(unpacked);
  return {.qkv_layout = model::parse_qkv_layout(qkv_layout),
          .max_bytes = settings_.max_adapter_bytes,
          .scratch = unpacked};
}

Prepared Intake::prepare_path(const config::NamedAdapter& adapter, const Loader& loader,
                              NewVersions::IfTaken if_taken) {
  check_name(adapter.name);
  check_tenant(loader.tenant);
  Prepared prepared{.failure = cannot_load(adapter.name),
                    .scratch = std::make_shared<ScratchFolder>(scratch_)};
  const auto adapters =
      import_path(settings_, adapter.path, loader, import_options(prepared, adapter.qkv_layout));
  prepare_versions(prepared, adapter.name, adapters,
                   {.tenant = loader.tenant, .source = adapter.path, .if_taken = if_taken});
  return prepared;
}

void Intake::prepare_versions(Prepared& prepared, const std::string& name,
                              const std::vector<model::ImportedAdapter>& adapters, NewVersions versions) {
  const fs::path& scratch = prepared.scratch->path();
  const fs::path folder = scratch / "next";
  for (const model::ImportedAdapter& adapter : adapters) {
    const std::string keyed_name = adapters.size() == 1 ? name : name + "/" + adapter.key;
    fs::create_directory(folder);
    for (const model::ImportedFile& file : adapter.files) {
      if (adapters.size() == 1 && lies_within(scratch, file.path)) {
        fs::rename(file.path, folder / file.name);
      } else {
        if (versions.if_taken != NewVersions::IfTaken::kAddIfFlagChanged)
          room_.require_spare(fs::file_size(file.path));
        copy_bytes(file.path, folder / file.name);
      }
    }
    const auto check = [&] {
      check_name(keyed_name);
      return inspector_.check(map_folder(folder).files());
    };
    const CheckedContent checked =
        adapters.size() == 1 ? check() : within("the key " + in_quotes(adapter.key), check);
    versions.digests.emplace_back(keyed_name, checked.digest);
    if (prepared.content.emplace(checked.digest, checked).second) {
      fs::rename(folder, scratch / checked.digest);
    }
    fs::remove_all(folder);
  }
  // An archive may have unpacked to far more than was sent.
  if (versions.if_taken != NewVersions::IfTaken::kAddIfFlagChanged) room_.require_spare(0);
  sync_content(prepared);
  prepared.names = std::move(versions);
}

void Intake::prepare_restoration(Prepared& prepared, bool replace) {
  const fs::path& scratch = prepared.scratch->path();
  Restoration restoration{unpack_backup(scratch / kBody, scratch, settings_.max_adapter_bytes), replace};
  fs::remove(scratch / kBody);
  const auto check = [&](const std::string& digest, const std::string& user) {
    if (prepared.content.contains(digest) || restoration.backup.left_out.contains(digest)) return;
    within(user, [&] {
      if (!fs::exists(scratch / digest)) throw InputError("its files are missing, so the backup is cut");
      const model::MappedAdapter files = map_folder(scratch / digest);
      if (model::digest_of(files.files()) != digest)
        throw InputError("its files do not match their digest, so the backup is damaged or cut");
      prepared.content.emplace(digest, inspector_.check(files.files()));
    });
  };
  for (const messages::CatalogEntry& entry : restoration.backup.manifest.entries) {
    for (const messages::AdapterVersion& version : entry.versions)
      check(version.digest, fmt::format("{}@{}", full_name(entry), version.number));
  }
  for (const std::string& digest : restoration.backup.digests) check(digest, "an adapter that a job uses");
  for (const char* name : {kJobsFile, kUsageFile}) {
    if (fs::exists(scratch / name)) require_sound_sqlite(scratch / name);
  }
  sync_content(prepared);
  prepared.names = std::move(restoration);
}

}  // namespace lorafleet::scheduler
