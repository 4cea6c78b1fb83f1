// Tenants' files: the inputs that they upload, and the results of their jobs.
#pragma once

#include <map>

#include "messages/frame.h"
#include "messages/jobs.h"
#include "scheduler/jobs/database.h"
#include "scheduler/storage/room.h"

namespace lorafleet::scheduler {

// Another tenant's file is one that does not exist: both throw NotFoundError.
class JobFiles {
 public:
  using Answer = messages::jobs::Answer;
  using File = messages::jobs::File;

  // Uploads that a crash cut short are left to tidy().
  JobFiles(JobDatabase& database, const std::filesystem::path& folder, DiskRoom& room);

  // Call it before each call. A file is hidden from the moment that it expires.
  void set_time(int64_t now_s);

  Answer upload(messages::Epoch gateway, const std::string& tenant, const messages::jobs::Upload& piece,
                int64_t now_s);
  void abandon(messages::Epoch gateway, const std::optional<std::string>& id);  // One upload, or all.

  File find(const std::string& tenant, const std::string& id);
  Answer list(const std::string& tenant, const messages::jobs::ListFiles& call);
  Answer read(const std::string& tenant, const messages::jobs::ReadContent& call);
  void remove(const std::string& tenant, const std::string& id);  // Jobs that have not ended still read it.

  // Nothing if the file is missing or too short.
  std::optional<std::string> read_input(const std::string& id, int64_t offset, int64_t length) const;

  // Within a transaction. A file of results is published once it is whole, unless it is empty.
  void add_result(const std::string& id, int64_t line, std::string_view text);
  void publish(const std::string& tenant, const File& file);

  // Moves in a backup's inputs and rows.
  void restore(const std::filesystem::path& backup);

  // Does a little of deleting what has expired or is no longer used. Returns whether there may be more.
  bool tidy(int64_t now_s);

 private:
  struct Uploading {
    messages::Epoch gateway = {};
    std::string tenant;
    uint64_t bytes = 0;
  };

  std::string begin_upload(messages::Epoch gateway, const std::string& tenant);
  void append(const std::string& id, const messages::jobs::Upload& piece, int64_t now_s);
  void purge(int64_t number, const std::string& id);
  void require_room(const std::string& tenant, uint64_t bytes);
  void count_bytes(const std::string& tenant);
  void count_all_bytes();

  JobDatabase& database_;
  DiskRoom& room_;
  int64_t started_s_ = 0;
  int64_t now_s_ = 0;
  std::filesystem::path folder_;
  std::map<std::string, Uploading> uploads_;
};

// The number that a page of `table` starts after. Throws a 400 if the tenant has no row with that id.
int64_t page_start(JobDatabase& database, const std::string& table, const std::string& tenant,
                   const messages::jobs::Page& page);

}  // namespace lorafleet::scheduler
