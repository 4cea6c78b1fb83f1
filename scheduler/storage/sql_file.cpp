// Binds and runs statements.
#include "scheduler/storage/sql_file.h"

#include <fmt/format.h>
#include <sqlite3.h>

#include "scheduler/storage/sqlite.h"

namespace lorafleet::scheduler {

SqlFile::Rows::~Rows() { statement_.tryReset(); }
bool SqlFile::Rows::next() { return statement_.executeStep(); }
int64_t SqlFile::Rows::integer(const char* column) const { return statement_.getColumn(column).getInt64(); }
std::string SqlFile::Rows::text(const char* column) const { return statement_.getColumn(column).getString(); }

SqlFile::SqlFile(const std::filesystem::path& file, const SqliteSchema& schema)
    : sqlite_(open_sqlite(file, schema)) {
  // To overwrite what is deleted would take as much log as it frees, which a full disk has no room for.
  sqlite_->exec(
      "PRAGMA secure_delete = FAST; PRAGMA journal_size_limit = 8388608; PRAGMA temp_store = MEMORY");
}

SqlFile::~SqlFile() = default;

SQLite::Statement& SqlFile::prepared(const std::string& sql, Values values) {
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

SqlFile::Rows SqlFile::query(const std::string& sql, Values values) { return Rows(prepared(sql, values)); }

int64_t SqlFile::integer(const std::string& sql, Values values) {
  SQLite::Statement& statement = prepared(sql, values);
  Rows rows(statement);
  return rows.next() ? statement.getColumn(0).getInt64() : 0;
}

int SqlFile::change(const std::string& sql, Values values) {
  query(sql, values).next();
  return sqlite_->getChanges();
}

void SqlFile::transact(const std::function<void()>& write) { scheduler::transact(*sqlite_, write); }

bool SqlFile::shrink() {
  constexpr int kSparePages = 256;  // So many stay free in the file, and as many are given back at a time.
  if (integer("PRAGMA freelist_count") < 2 * kSparePages) return false;
  transact([&] { sqlite_->exec(fmt::format("PRAGMA incremental_vacuum({})", kSparePages)); });
  sqlite3_wal_checkpoint(sqlite_->getHandle(), nullptr);
  return true;
}

}  // namespace lorafleet::scheduler
