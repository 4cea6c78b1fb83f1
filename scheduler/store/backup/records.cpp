// Copies the databases, and links to the jobs' inputs, which never change.
#include "scheduler/store/backup/records.h"

#include <fmt/format.h>

#include "scheduler/jobs/database.h"
#include "scheduler/storage/refusal.h"
#include "scheduler/storage/sqlite.h"
#include "scheduler/usage/service.h"

namespace lorafleet::scheduler {
namespace {

void add_what_jobs_need(const std::filesystem::path& data_dir, const std::filesystem::path& folder,
                        RecordsSnapshot& snapshot) {
  SQLite::Database jobs((folder / kJobsFile).string());
  for (SQLite::Statement rows(jobs, "SELECT digest FROM pinned_digests"); rows.executeStep();)
    snapshot.pinned_digests.insert(rows.getColumn(0).getString());
  std::filesystem::create_directory(folder / kInputsFolder);
  SQLite::Statement inputs(jobs,
                           "SELECT id, state = 'ready' FROM files WHERE purpose != 'batch_output' AND state "
                           "IN ('ready', 'deleted')");
  while (inputs.executeStep()) {
    const std::string id = inputs.getColumn(0).getString();
    const std::string path = fmt::format("{}/{}", kInputsFolder, id);
    std::error_code error;
    std::filesystem::create_hard_link(data_dir / path, folder / path, error);
    if (error)
      std::filesystem::copy_file(data_dir / path, folder / path, error);  // Some volumes have no links.
    if (!error) {
      snapshot.files.push_back(path);
    } else if (inputs.getColumn(1).getInt() != 0) {
      snapshot.left_out[id] = fmt::format("the input file {}: {}", id, error.message());
    }
  }
}

}  // namespace

RecordsSnapshot snapshot_records(const std::filesystem::path& data_dir, const std::filesystem::path& folder) {
  RecordsSnapshot snapshot;
  for (const std::string name : {kUsageFile, kJobsFile}) {
    try {
      if (!std::filesystem::exists(data_dir / name)) continue;
      snapshot_sqlite(data_dir / name, folder / name);
      if (name == kJobsFile) add_what_jobs_need(data_dir, folder, snapshot);
      snapshot.files.push_back(name);
    } catch (const std::exception& error) {
      if (is_full_disk(error)) throw;
      snapshot.left_out[name] = fmt::format("{}: {}", name, error.what());
    }
  }
  return snapshot;
}

}  // namespace lorafleet::scheduler
