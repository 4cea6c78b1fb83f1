// A file is synced before the row that names it is written, and deleted after that row is.
#include "scheduler/training/records.h"

#include <fmt/format.h>

#include "base/json.h"
#include "messages/random_id.h"
#include "scheduler/storage/disk.h"
#include "scheduler/storage/sqlite.h"

namespace lorafleet::scheduler {
namespace {

namespace fs = std::filesystem;
using messages::decode;
using messages::RunStatus;
using Blob = SqlFile::Blob;

// A client may ask for a result again until so many later operations are done.
constexpr int64_t kKeptResults = 1024;
constexpr int64_t kKeptResultsAtEnd = 16;
constexpr const char* kUnfinished = ".unfinished";

constexpr const char* kTrainingSteps[] = {R"(
  CREATE TABLE runs (number INTEGER PRIMARY KEY AUTOINCREMENT, tenant TEXT, id TEXT, status INTEGER, is_job INTEGER,
    bytes INTEGER, record BLOB, UNIQUE (tenant, id));
  CREATE INDEX runs_by_status ON runs (status, tenant);
  CREATE TABLE examples (run INTEGER, place INTEGER, sequence BLOB, PRIMARY KEY (run, place));
  CREATE TABLE operations (run INTEGER, number INTEGER, body BLOB, PRIMARY KEY (run, number));
  CREATE TABLE results (run INTEGER, number INTEGER, result BLOB, PRIMARY KEY (run, number));
  CREATE TABLE points (run INTEGER, step INTEGER, point BLOB, PRIMARY KEY (run, step));
  CREATE TABLE states (tenant TEXT, run TEXT, name TEXT, file TEXT, bytes INTEGER, state BLOB, PRIMARY KEY (tenant, run, name));
)"};
constexpr SqliteSchema kTraining{
    .what = "the training runs in", .steps = kTrainingSteps, .for_new_file = "PRAGMA auto_vacuum = FULL"};

StoredRun run_in(const SqlFile::Rows& row) {
  return {row.integer("number"), decode<messages::RunRecord>(row.text("record"))};
}

bool has_ended(const messages::RunRecord& record) {
  return record.status != RunStatus::kDraft && record.status != RunStatus::kRunning;
}

}  // namespace

RunRecords::RunRecords(const fs::path& data_dir, DiskRoom& room)
    : sql_(data_dir / kTrainingFile, kTraining), folder_(data_dir / kTrainingFolder), room_(room) {
  if (fs::create_directories(folder_)) sync_to_disk(data_dir);
  for (const fs::directory_entry& file : fs::directory_iterator(folder_)) {
    if (file.path().extension() == kUnfinished) fs::remove(file);
  }
  std::vector<StoredRun> drafts;
  for (auto rows =
           sql_.query("SELECT * FROM runs WHERE status = ?", {static_cast<int64_t>(RunStatus::kDraft)});
       rows.next();)
    drafts.push_back(run_in(rows));
  for (const StoredRun& draft : drafts) erase(draft);
  for (auto rows = sql_.query("SELECT tenant FROM runs UNION SELECT tenant FROM states"); rows.next();)
    count_bytes(rows.text("tenant"));
}

void RunRecords::count_bytes(const std::string& tenant) {
  room_.set_used(
      tenant, DiskRoom::Use::kTraining,
      sql_.integer("SELECT (SELECT total(bytes) FROM runs WHERE status IN (0, 1) AND tenant = ?1) + "
                   "(SELECT total(bytes) FROM states WHERE tenant = ?1)",
                   {tenant}));
}

void RunRecords::put(StoredRun& run, const std::function<void()>& also) {
  const messages::RunRecord& record = run.record;
  const int64_t bytes = run.state_bytes + (record.job ? record.job->example_bytes : 0);
  sql_.transact([&] {
    sql_.change(
        "INSERT INTO runs VALUES (NULL, ?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO UPDATE SET status = ?3, bytes "
        "= ?5, record = ?6",
        {record.tenant, record.id, static_cast<int64_t>(record.status), int64_t{record.job.has_value()},
         bytes, Blob{encode(record)}});
    run.number =
        sql_.integer("SELECT number FROM runs WHERE tenant = ? AND id = ?", {record.tenant, record.id});
    if (also) also();
    sql_.change("DELETE FROM operations WHERE run = ? AND number <= ?",
                {run.number, has_ended(record) ? INT64_MAX : record.checkpoint});
    sql_.change("DELETE FROM results WHERE run = ? AND number <= ?",
                {run.number, record.done - (has_ended(record) ? kKeptResultsAtEnd : kKeptResults)});
    if (has_ended(record)) sql_.change("DELETE FROM examples WHERE run = ?", {run.number});
  });
  if (has_ended(record)) {
    fs::remove(checkpoint_of(run));
    fs::remove(unfinished_file(run));
  }
  count_bytes(record.tenant);
}

void RunRecords::erase(const StoredRun& draft) {
  sql_.transact([&] {
    sql_.change("DELETE FROM examples WHERE run = ?", {draft.number});
    sql_.change("DELETE FROM runs WHERE number = ?", {draft.number});
  });
  fs::remove(checkpoint_of(draft));
  count_bytes(draft.record.tenant);
}

std::optional<StoredRun> RunRecords::find(const std::string& tenant, const std::string& id) {
  auto row = sql_.query("SELECT * FROM runs WHERE tenant = ? AND id = ?", {tenant, id});
  return row.next() ? std::optional(run_in(row)) : std::nullopt;
}

std::vector<StoredRun> RunRecords::running() {
  std::vector<StoredRun> runs;
  for (auto rows =
           sql_.query("SELECT * FROM runs WHERE status = ?", {static_cast<int64_t>(RunStatus::kRunning)});
       rows.next();)
    runs.push_back(run_in(rows));
  return runs;
}

messages::RunAnswer RunRecords::list(const std::string& tenant, const messages::ListRuns& call) {
  const int64_t all = call.all_tenants ? 1 : 0;
  const int64_t start = call.after.empty()
                            ? INT64_MAX
                            : sql_.integer("SELECT number FROM runs WHERE id = ? AND (tenant = ? OR ?)",
                                           {call.after, tenant, all});
  if (start == 0)
    throw InputError(fmt::format("after must be an id from this list, not {}", in_quotes(call.after)));
  auto rows = sql_.query(
      "SELECT * FROM runs WHERE is_job AND status != 0 AND (tenant = ? OR ?) AND number < ? ORDER BY number "
      "DESC",
      {tenant, all, start});
  messages::RunAnswer answer;
  for (answer.more = rows.next(); answer.more && std::ssize(answer.runs) < call.limit;
       answer.more = rows.next())
    answer.runs.push_back(run_in(rows).record);
  return answer;
}

void RunRecords::put_example(int64_t run, int64_t index, const std::string& encoded) {
  sql_.change("INSERT OR REPLACE INTO examples VALUES (?, ?, ?)", {run, index, Blob{encoded}});
}

void RunRecords::put_operation(int64_t run, int64_t number, const messages::RunOperation& operation) {
  sql_.change("INSERT OR REPLACE INTO operations VALUES (?, ?, ?)", {run, number, Blob{encode(operation)}});
}

void RunRecords::put_result(int64_t run, int64_t number, const messages::OperationResult& result) {
  using Kind = messages::RunOperation::Kind;
  sql_.change("INSERT OR REPLACE INTO results VALUES (?, ?, ?)", {run, number, Blob{encode(result)}});
  if (result.kind != Kind::kLearn && result.kind != Kind::kUpdate) put_operation(run, number, {});
}

void RunRecords::put_point(int64_t run, const messages::RunPoint& point) {
  sql_.change("INSERT OR REPLACE INTO points VALUES (?, ?, ?)", {run, point.step, Blob{encode(point)}});
}

messages::TrainingSequence RunRecords::example(int64_t run, int64_t index) {
  auto row = sql_.query("SELECT sequence FROM examples WHERE run = ? AND place = ?", {run, index});
  if (!row.next()) throw InputError(fmt::format("{} has lost an example of the job", kTrainingFile));
  return decode<messages::TrainingSequence>(row.text("sequence"));
}

bool RunRecords::has_operation(int64_t run, int64_t number) {
  return sql_.integer("SELECT 1 FROM operations WHERE run = ? AND number = ?", {run, number}) != 0;
}

std::optional<messages::RunOperation> RunRecords::operation(int64_t run, int64_t number) {
  auto row = sql_.query("SELECT body FROM operations WHERE run = ? AND number = ?", {run, number});
  return row.next() ? std::optional(decode<messages::RunOperation>(row.text("body"))) : std::nullopt;
}

uint64_t RunRecords::queued_bytes(int64_t run) {
  return sql_.integer("SELECT total(length(body)) FROM operations WHERE run = ?", {run});
}

std::optional<messages::OperationResult> RunRecords::result(int64_t run, int64_t number) {
  auto row = sql_.query("SELECT result FROM results WHERE run = ? AND number = ?", {run, number});
  return row.next() ? std::optional(decode<messages::OperationResult>(row.text("result"))) : std::nullopt;
}

messages::RunAnswer RunRecords::points(int64_t run, int64_t before, int limit) {
  auto rows =
      sql_.query("SELECT point FROM points WHERE run = ? AND step < ? ORDER BY step DESC", {run, before});
  messages::RunAnswer answer;
  for (answer.more = rows.next(); answer.more && std::ssize(answer.points) < limit; answer.more = rows.next())
    answer.points.push_back(decode<messages::RunPoint>(rows.text("point")));
  return answer;
}

fs::path RunRecords::checkpoint_of(const StoredRun& run) const {
  return folder_ / fmt::format("run-{}-{}", run.number, run.record.checkpoint);
}

fs::path RunRecords::unfinished_file(const StoredRun& run) const {
  return folder_ / fmt::format("run-{}{}", run.number, kUnfinished);
}

void RunRecords::link_into_place(const fs::path& file, const fs::path& place) const {
  fs::remove(place);
  fs::create_hard_link(file, place);
  sync_to_disk(place);
  sync_to_disk(folder_);
}

void RunRecords::set_checkpoint(StoredRun& run, const fs::path& file, int64_t operations, int64_t updates) {
  if (run.record.has_checkpoint && run.record.checkpoint >= operations) return;
  StoredRun changed = run;
  changed.record.has_checkpoint = true;
  changed.record.checkpoint = operations;
  changed.record.checkpoint_updates = updates;
  link_into_place(file, checkpoint_of(changed));
  put(changed);
  if (run.record.has_checkpoint) fs::remove(checkpoint_of(run));
  run = std::move(changed);
}

void RunRecords::save_state(const std::string& tenant, const messages::SavedState& state,
                            const fs::path& file) {
  const std::string name = messages::random_id("saved-");
  link_into_place(file, folder_ / name);
  std::string replaced;
  if (auto row = sql_.query("SELECT file FROM states WHERE tenant = ? AND run = ? AND name = ?",
                            {tenant, state.run, state.name});
      row.next())
    replaced = row.text("file");
  sql_.transact([&] {
    sql_.change(
        "INSERT OR REPLACE INTO states VALUES (?, ?, ?, ?, ?, ?)",
        {tenant, state.run, state.name, name, static_cast<int64_t>(state.bytes), Blob{encode(state)}});
  });
  if (!replaced.empty()) fs::remove(folder_ / replaced);
  count_bytes(tenant);
}

std::vector<messages::SavedState> RunRecords::states(const std::string& tenant, const std::string& run) {
  std::vector<messages::SavedState> found;
  for (auto rows =
           sql_.query("SELECT state FROM states WHERE tenant = ? AND run = ? ORDER BY rowid", {tenant, run});
       rows.next();)
    found.push_back(decode<messages::SavedState>(rows.text("state")));
  return found;
}

std::pair<messages::SavedState, fs::path> RunRecords::state(const std::string& tenant, const std::string& run,
                                                            const std::string& name) {
  auto row = sql_.query("SELECT file, state FROM states WHERE tenant = ? AND run = ? AND name = ?",
                        {tenant, run, name});
  if (!row.next())
    throw NotFoundError(fmt::format("the run {} has no saved state {}", in_quotes(run), in_quotes(name)));
  return {decode<messages::SavedState>(row.text("state")), folder_ / row.text("file")};
}

void RunRecords::delete_state(const std::string& tenant, const std::string& run, const std::string& name) {
  const fs::path file = state(tenant, run, name).second;
  room_.even_if_full([&] {
    sql_.transact([&] {
      sql_.change("DELETE FROM states WHERE tenant = ? AND run = ? AND name = ?", {tenant, run, name});
    });
  });
  fs::remove(file);
  count_bytes(tenant);
}

}  // namespace lorafleet::scheduler
