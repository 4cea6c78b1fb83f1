// Training runs in the data folder: their records in training.sqlite, and their states in files.
#pragma once

#include <optional>
#include <vector>

#include "messages/runs.h"
#include "scheduler/storage/room.h"
#include "scheduler/storage/sql_file.h"

namespace lorafleet::scheduler {

inline constexpr const char* kTrainingFile = "training.sqlite";
inline constexpr const char* kTrainingFolder = "training";

struct StoredRun {
  int64_t number = 0;
  messages::RunRecord record;
  uint64_t state_bytes = 0;
};

// Another tenant's run or state is one that does not exist. What a call writes is on disk when it returns.
class RunRecords {
 public:
  // Deletes drafts, and the unfinished files of an earlier scheduler.
  RunRecords(const std::filesystem::path& data_dir, DiskRoom& room);

  // `also` writes in the same transaction. A run that has ended loses its examples and its checkpoint.
  void put(StoredRun& run, const std::function<void()>& also = {});
  void erase(const StoredRun& draft);
  std::optional<StoredRun> find(const std::string& tenant, const std::string& id);
  std::vector<StoredRun> running();
  messages::RunAnswer list(const std::string& tenant, const messages::ListRuns& call);

  // These four write, within `also`.
  void put_example(int64_t run, int64_t index,
                   const std::string& encoded);  // Those for validation count down from -1.
  void put_operation(int64_t run, int64_t number, const messages::RunOperation& operation);
  void put_result(int64_t run, int64_t number, const messages::OperationResult& result);
  void put_point(int64_t run, const messages::RunPoint& point);

  messages::TrainingSequence example(int64_t run, int64_t index);
  bool has_operation(int64_t run, int64_t number);
  // Nothing if it has not come. One that no replay needs may read as refused.
  std::optional<messages::RunOperation> operation(int64_t run, int64_t number);
  uint64_t queued_bytes(int64_t run);
  std::optional<messages::OperationResult> result(int64_t run, int64_t number);
  messages::RunAnswer points(int64_t run, int64_t before, int limit);

  std::filesystem::path checkpoint_of(const StoredRun& run) const;
  std::filesystem::path unfinished_file(const StoredRun& run) const;
  // `file` holds the state after so many operations, and stays where it is.
  void set_checkpoint(StoredRun& run, const std::filesystem::path& file, int64_t operations, int64_t updates);

  // Likewise. It replaces a state of that name.
  void save_state(const std::string& tenant, const messages::SavedState& state,
                  const std::filesystem::path& file);
  std::vector<messages::SavedState> states(const std::string& tenant, const std::string& run);
  // Both throw NotFoundError.
  std::pair<messages::SavedState, std::filesystem::path> state(const std::string& tenant,
                                                               const std::string& run,
                                                               const std::string& name);
  void delete_state(const std::string& tenant, const std::string& run, const std::string& name);

 private:
  void count_bytes(const std::string& tenant);
  void link_into_place(const std::filesystem::path& file, const std::filesystem::path& place) const;

  SqlFile sql_;
  std::filesystem::path folder_;
  DiskRoom& room_;
};

}  // namespace lorafleet::scheduler
