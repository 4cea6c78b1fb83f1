// The SQLite file of batch jobs: statements that are prepared once, and durable transactions.
#pragma once

#include "scheduler/storage/sql_file.h"

namespace lorafleet::scheduler {

inline constexpr const char* kJobsFile = "jobs.sqlite";
inline constexpr const char* kInputsFolder = "files";

class JobDatabase : public SqlFile {
 public:
  explicit JobDatabase(const std::filesystem::path& file);

  // Adds the files and jobs of a backup's database that this one has never had.
  void restore(const std::filesystem::path& file);
};

}  // namespace lorafleet::scheduler
