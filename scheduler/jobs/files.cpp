// An input's bytes are synced before its row says that it is ready. Results are rows.
#include "scheduler/jobs/files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <system_error>

#include "messages/random_id.h"
#include "scheduler/storage/disk.h"
#include "scheduler/storage/refusal.h"

namespace lorafleet::scheduler {
namespace {

namespace fs = std::filesystem;
using namespace messages::jobs;
using messages::Epoch;
using messages::kChunkBytes;

constexpr int kMaxListed = 1000;  // That many fit a chunk.
constexpr int kPieceBits = 20;
constexpr int64_t kRowsPurgedAtOnce = 2000;
constexpr int64_t kLeastCountedBytes = 4096;  // Of a file, towards a quota.
// A start with a wrong clock must erase nothing, so what had expired before it is only hidden for this long.
constexpr int64_t kClockTrustedAfterS = 3600;

File file_of(const JobDatabase::Rows& row) {
  return {.id = row.text("id"),
          .name = row.text("name"),
          .purpose = row.text("purpose"),
          .bytes = row.integer("bytes"),
          .created_s = row.integer("created_s"),
          .expires_s = row.integer("expires_s"),
          .tenant = row.text("tenant")};
}

}  // namespace

JobFiles::JobFiles(JobDatabase& database, const fs::path& folder, DiskRoom& room)
    : database_(database), room_(room), folder_(folder) {
  if (fs::create_directories(folder)) sync_to_disk(folder.parent_path());
  if (!fs::is_empty(folder) && database_.integer("SELECT 1 FROM files") == 0) {
    spdlog::warn(
        "{} is new or empty, so no job knows the inputs in {}; they stay there, and restoring a backup "
        "brings jobs back",
        kJobsFile, folder.string());
  }
  count_all_bytes();
}

void JobFiles::set_time(int64_t now_s) {
  now_s_ = now_s;
  if (started_s_ == 0) started_s_ = now_s;
}

// An unfinished job keeps its input, deleted or not, and its results are in no file yet.
void JobFiles::count_bytes(const std::string& tenant) {
  room_.set_used(tenant, DiskRoom::Use::kFiles,
                 database_.integer(R"(
    WITH open AS (SELECT * FROM jobs INDEXED BY jobs_by_status WHERE status < ?2 AND tenant = ?1)
    SELECT (SELECT total(max(bytes, ?3)) FROM files WHERE tenant = ?1 AND (state = 'ready' OR number IN (SELECT file FROM open))) +
           (SELECT total(length(text)) FROM results WHERE file IN (SELECT output_file FROM open UNION SELECT error_file FROM open)))",
                                   {tenant, static_cast<int64_t>(Status::kCompleted), kLeastCountedBytes}));
}

void JobFiles::count_all_bytes() {
  for (auto rows = database_.query("SELECT DISTINCT tenant FROM files"); rows.next();)
    count_bytes(rows.text("tenant"));
}

void JobFiles::require_room(const std::string& tenant, uint64_t bytes) {
  uint64_t uploading = 0;
  for (const auto& [id, upload] : uploads_) uploading += upload.tenant == tenant ? upload.bytes : 0;
  room_.require_quota(tenant, uploading + bytes);
  room_.require_spare(bytes);
}

void JobFiles::restore(const fs::path& backup) {
  std::vector<fs::path> moved = {folder_};
  for (const fs::directory_entry& input : fs::directory_iterator(backup / kInputsFolder)) {
    const std::string id = input.path().filename();
    if (database_.integer("SELECT 1 FROM files WHERE id = ? AND state = 'gone'", {id}) == 0)
      fs::rename(input.path(), moved.emplace_back(folder_ / id));
  }
  sync_to_disk(moved);
  database_.restore(backup / kJobsFile);
  count_all_bytes();
}

Answer JobFiles::upload(Epoch gateway, const std::string& tenant, const Upload& piece, int64_t now_s) {
  if (piece.file.empty()) require_room(tenant, piece.bytes.size());
  const std::string id = piece.file.empty() ? begin_upload(gateway, tenant) : piece.file;
  const auto found = uploads_.find(id);
  if (found == uploads_.end() || found->second.gateway != gateway)
    throw StatusError(503, "the link to the scheduler broke");
  try {
    require_room(tenant, piece.bytes.size());
    found->second.bytes += piece.bytes.size();
    append(id, piece, now_s);
  } catch (const std::exception&) {
    uploads_.erase(found);
    throw;
  }
  if (!piece.last) return {.id = id};
  room_.add_used(tenant, DiskRoom::Use::kFiles, std::max<uint64_t>(found->second.bytes, kLeastCountedBytes));
  uploads_.erase(found);
  return {.files = {find(tenant, id)}};
}

std::string JobFiles::begin_upload(Epoch gateway, const std::string& tenant) {
  require_room_for_transfer(
      std::ranges::count_if(uploads_, [&](const auto& entry) { return entry.second.tenant == tenant; }));
  std::string id = messages::random_id("file-");
  database_.transact([&] {
    database_.change("INSERT INTO files (id, tenant, state, purpose) VALUES (?, ?, 'uploading', ?)",
                     {id, tenant, kInputPurpose});
  });
  uploads_.emplace(id, Uploading{gateway, tenant});
  return id;
}

void JobFiles::append(const std::string& id, const Upload& piece, int64_t now_s) {
  append_to(folder_ / id, piece.bytes);
  if (piece.last) sync_to_disk(std::vector{folder_ / id, folder_});
  const int64_t file = database_.integer("SELECT number FROM files WHERE id = ?", {id});
  database_.transact([&] {
    for (const IndexedLine& line : piece.lines) {
      database_.change("INSERT OR IGNORE INTO choices (file, text) VALUES (?, ?)", {file, line.choice});
      database_.change(
          "INSERT INTO lines SELECT ?1, ?2, ?3, ?4, ?5, id FROM choices WHERE file = ?1 AND text = ?6",
          {file, line.number, line.offset, line.length, line.custom_id, line.choice});
    }
    if (!piece.last) return;
    database_.change(
        "UPDATE files SET state = 'ready', purpose = ?, name = ?, bytes = ?, created_s = ?, expires_s = ? "
        "WHERE number = ?",
        {piece.for_training ? kTrainingPurpose : kInputPurpose, piece.name,
         static_cast<int64_t>(fs::file_size(folder_ / id)), now_s,
         piece.lifetime_s == 0 ? 0 : now_s + piece.lifetime_s, file});
  });
}

void JobFiles::abandon(Epoch gateway, const std::optional<std::string>& id) {
  std::erase_if(uploads_, [&](const auto& entry) {
    return entry.second.gateway == gateway && (!id || entry.first == id);
  });
}

File JobFiles::find(const std::string& tenant, const std::string& id) {
  auto row = database_.query(
      "SELECT * FROM files WHERE id = ? AND tenant = ? AND state = 'ready' AND expires_s NOT BETWEEN 1 AND ?",
      {id, tenant, now_s_});
  if (!row.next()) throw NotFoundError(fmt::format("the file '{}' does not exist", id));
  return file_of(row);
}

Answer JobFiles::list(const std::string& tenant, const ListFiles& call) {
  const int64_t start = page_start(database_, "files", tenant, call.page);
  auto rows = database_.query(
      fmt::format(
          "SELECT * FROM files {} AND state = 'ready' AND expires_s NOT BETWEEN 1 AND ?4 AND ?2 IN ('', "
          "purpose) AND {}",
          call.page.all_tenants ? "WHERE ?1 = ?1" : "INDEXED BY files_by_tenant WHERE tenant = ?1",
          call.page.oldest_first ? "number > ?3 ORDER BY number" : "number < ?3 ORDER BY number DESC"),
      {tenant, call.purpose, start, now_s_});
  Answer answer;
  for (answer.more = rows.next();
       answer.more && std::ssize(answer.files) < std::min(call.page.limit, kMaxListed);
       answer.more = rows.next()) {
    answer.files.push_back(file_of(rows));
  }
  return answer;
}

Answer JobFiles::read(const std::string& tenant, const ReadContent& call) {
  const File file = find(tenant, call.file);
  if (file.purpose != kOutputPurpose) {
    const int64_t length = std::clamp<int64_t>(file.bytes - call.position, 0, kChunkBytes);
    std::optional<std::string> bytes = read_input(file.id, call.position, length);
    if (!bytes) throw std::runtime_error(fmt::format("the stored file '{}' is damaged", file.id));
    return {.bytes = std::move(*bytes), .position = call.position + length};
  }
  Answer answer;
  auto rows =
      database_.query("SELECT position, text FROM results WHERE file = ? AND position >= ? ORDER BY position",
                      {file.id, call.position});
  while (rows.next()) {
    const std::string text = rows.text("text");
    if (answer.bytes.size() + text.size() > kChunkBytes) break;
    answer.bytes += text;
    answer.position = rows.integer("position") + 1;
  }
  return answer;
}

void JobFiles::remove(const std::string& tenant, const std::string& id) {
  find(tenant, id);
  room_.even_if_full([&] {
    database_.transact([&] { database_.change("UPDATE files SET state = 'deleted' WHERE id = ?", {id}); });
  });
  count_bytes(tenant);
}

std::optional<std::string> JobFiles::read_input(const std::string& id, int64_t offset, int64_t length) const {
  const Descriptor file(open((folder_ / id).c_str(), O_RDONLY | O_CLOEXEC));
  if (file.number() < 0 && errno == ENOENT) return std::nullopt;
  std::string bytes(length, '\0');
  const ssize_t count = file.number() < 0 ? -1 : pread(file.number(), bytes.data(), length, offset);
  if (count < 0) throw std::system_error(errno, std::generic_category(), "cannot read " + id);
  return count == length ? std::optional(std::move(bytes)) : std::nullopt;
}

void JobFiles::add_result(const std::string& id, int64_t line, std::string_view text) {
  for (size_t piece = 0; piece * kChunkBytes < text.size(); ++piece) {
    database_.change("INSERT INTO results VALUES (?, ?, ?)",
                     {id, (line << kPieceBits) + static_cast<int64_t>(piece),
                      JobDatabase::Blob{text.substr(piece * kChunkBytes, kChunkBytes)}});
  }
}

void JobFiles::publish(const std::string& tenant, const File& file) {
  const int64_t bytes = database_.integer("SELECT sum(length(text)) FROM results WHERE file = ?", {file.id});
  if (bytes == 0) return;
  database_.change(
      "INSERT INTO files (id, tenant, state, purpose, name, bytes, created_s, expires_s) "
      "VALUES (?, ?, 'ready', ?, ?, ?, ?, ?)",
      {file.id, tenant, kOutputPurpose, file.name, bytes, file.created_s, file.expires_s});
}

bool JobFiles::tidy(int64_t now_s) {
  int64_t number = 0;
  std::string id;
  {
    auto unused = database_.query(
        "SELECT number, id FROM files WHERE state IN ('uploading', 'deleted') AND NOT EXISTS "
        "(SELECT 1 FROM jobs WHERE status < ? AND file = files.number)",
        {static_cast<int64_t>(Status::kCompleted)});
    while (number == 0 && unused.next()) {
      id = unused.text("id");
      if (!uploads_.contains(id)) number = unused.integer("number");
    }
  }
  if (number != 0) {
    purge(number, id);
    return true;
  }
  int expired = 0;
  database_.transact([&] {
    expired = database_.change(
        "UPDATE files SET state = 'deleted' WHERE state = 'ready' AND expires_s BETWEEN ? AND ?",
        {now_s - started_s_ < kClockTrustedAfterS ? started_s_ : 1, now_s});
  });
  return expired > 0 || database_.shrink();
}

// The bytes go first, which makes room on a full disk.
void JobFiles::purge(int64_t number, const std::string& id) {
  fs::remove(folder_ / id);
  bool gone = false;
  database_.transact([&] {
    const int deleted =
        database_.change(
            "DELETE FROM results WHERE rowid IN (SELECT rowid FROM results WHERE file = ? LIMIT ?)",
            {id, kRowsPurgedAtOnce}) +
        database_.change(
            "DELETE FROM lines WHERE file = ?1 AND number IN (SELECT number FROM lines WHERE file = ?1 LIMIT "
            "?2)",
            {number, kRowsPurgedAtOnce});
    gone = deleted == 0;
    if (!gone) return;
    database_.change("DELETE FROM choices WHERE file = ?", {number});
    database_.change("UPDATE files SET state = 'gone', name = '' WHERE number = ?", {number});
  });
  if (auto file = database_.query("SELECT tenant FROM files WHERE number = ?", {number}); gone && file.next())
    count_bytes(file.text("tenant"));
}

int64_t page_start(JobDatabase& database, const std::string& table, const std::string& tenant,
                   const Page& page) {
  if (page.after.empty()) return page.oldest_first ? 0 : INT64_MAX;
  const int64_t number =
      database.integer("SELECT number FROM " + table + " WHERE id = ? AND (tenant = ? OR ?)",
                       {page.after, tenant, int64_t{page.all_tenants}});
  if (number == 0) throw InputError(fmt::format("after must be an id from this list, not '{}'", page.after));
  return number;
}

}  // namespace lorafleet::scheduler
