// Opens jobs.sqlite, and binds and runs its statements.
#include "scheduler/jobs/database.h"

#include <fmt/format.h>
#include <sqlite3.h>

#include <random>

#include "scheduler/jobs/schema.h"
#include "scheduler/storage/sqlite.h"

namespace lorafleet::scheduler {
namespace {

constexpr SqliteSchema kJobs{
    .what = "the jobs in", .steps = kJobSchemaSteps, .for_new_file = "PRAGMA auto_vacuum = INCREMENTAL"};
constexpr int kSparePages =
    256;  // This many pages stay free in the file, and shrink() gives back as many at a time.

}  // namespace

JobDatabase::Rows::~Rows() { statement_.tryReset(); }
bool JobDatabase::Rows::next() { return statement_.executeStep(); }
int64_t JobDatabase::Rows::integer(const char* column) const {
  return statement_.getColumn(column).getInt64();
}
std::string JobDatabase::Rows::text(const char* column) const {
  return statement_.getColumn(column).getString();
}

JobDatabase::JobDatabase(const std::filesystem::path& file) : sqlite_(open_sqlite(file, kJobs)) {
  // To overwrite what is deleted would take as much log as it frees, which a full disk has no room for.
  sqlite_->exec("PRAGMA secure_delete = FAST; PRAGMA journal_size_limit = 8388608");
}

JobDatabase::~JobDatabase() = default;

SQLite::Statement& JobDatabase::prepared(const std::string& sql, Values values) {
  std::unique_ptr<SQLite::Statement>& statement = statements_[sql];
  if (!statement) statement = std::make_unique<SQLite::Statement>(*sqlite_, sql);
  int index = 0;
  for (const auto& value : values) {
    if (const auto* blob = std::get_if<Blob>(&value)) {
      statement->bind(++index, static_cast<const void*>(blob->bytes.data()),
                      static_cast<int>(blob->bytes.size()));
    } else if (const auto* text = std::get_if<std::string_view>(&value)) {
      statement->bind(++index, std::string(*text));
    } else {
      statement->bind(++index, std::get<int64_t>(value));
    }
  }
  return *statement;
}

JobDatabase::Rows JobDatabase::query(const std::string& sql, Values values) {
  return Rows(prepared(sql, values));
}

int64_t JobDatabase::integer(const std::string& sql, Values values) {
  SQLite::Statement& statement = prepared(sql, values);
  Rows rows(statement);
  return rows.next() ? statement.getColumn(0).getInt64() : 0;
}

int JobDatabase::change(const std::string& sql, Values values) {
  query(sql, values).next();
  return sqlite_->getChanges();
}

void JobDatabase::transact(const std::function<void()>& write) { scheduler::transact(*sqlite_, write); }

bool JobDatabase::shrink() {
  if (integer("PRAGMA freelist_count") < 2 * kSparePages) return false;
  transact([this] { sqlite_->exec(fmt::format("PRAGMA incremental_vacuum({})", kSparePages)); });
  sqlite3_wal_checkpoint(sqlite_->getHandle(), nullptr);
  return true;
}

std::string random_id(std::string_view prefix) {
  std::random_device device;
  return fmt::format("{}{:08x}{:08x}{:08x}", prefix, device(), device(), device());
}

}  // namespace lorafleet::scheduler
