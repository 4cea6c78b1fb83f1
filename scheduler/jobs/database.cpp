// Opens jobs.sqlite, and binds and runs its statements.
#include "scheduler/jobs/database.h"

#include <SQLiteCpp/SQLiteCpp.h>
#include <fmt/format.h>
#include <sqlite3.h>

#include <random>
#include <system_error>

#include "config/error.h"
#include "scheduler/jobs/schema.h"

namespace lorafleet::scheduler {
namespace {

constexpr int kSchemaVersion = kJobSchemaSteps.size();
constexpr int kSparePages = 256;  // So many stay free in the file, and so many are given back at a time.

}  // namespace

JobDatabase::Rows::~Rows() { statement_.tryReset(); }
bool JobDatabase::Rows::next() { return statement_.executeStep(); }
int64_t JobDatabase::Rows::integer(const char* column) const {
  return statement_.getColumn(column).getInt64();
}
std::string JobDatabase::Rows::text(const char* column) const {
  return statement_.getColumn(column).getString();
}

JobDatabase::JobDatabase(const std::filesystem::path& file) try
    : sqlite_(
          std::make_unique<SQLite::Database>(file.string(), SQLite::OPEN_READWRITE | SQLite::OPEN_CREATE)) {
  const int64_t found = integer("PRAGMA user_version");
  if (found < 0 || found > kSchemaVersion) {
    throw InputError(fmt::format("{} has schema version {}, from a later lorafleet; this one reads up to {}",
                                 file.string(), found, kSchemaVersion));
  }
  if (found == 0) sqlite_->exec("PRAGMA auto_vacuum = INCREMENTAL");
  // To overwrite what is deleted would take as much log as it frees, which a full disk has no room for.
  sqlite_->exec(
      "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = FAST; "
      "PRAGMA journal_size_limit = 8388608");
  for (int64_t step = found; step < kSchemaVersion; ++step) {
    transact([&] {
      sqlite_->exec(fmt::format("{} PRAGMA user_version = {}", kJobSchemaSteps.at(step), step + 1));
    });
  }
} catch (const InputError&) {
  throw;
} catch (const std::exception& error) {
  throw InputError(fmt::format("cannot open the jobs in {}: {}", file.string(), error.what()));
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

void JobDatabase::transact(const std::function<void()>& write) {
  // After a checkpoint the log is written from its start again, so a small change can work on a full disk.
  for (int attempt = 0; attempt < 2; ++attempt) {
    try {
      SQLite::Transaction transaction(*sqlite_);
      write();
      return transaction.commit();
    } catch (const SQLite::Exception& error) {
      if (error.getErrorCode() != SQLITE_FULL) throw;
      sqlite3_wal_checkpoint(sqlite_->getHandle(), nullptr);
    }
  }
  throw std::system_error(std::make_error_code(std::errc::no_space_on_device));
}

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
