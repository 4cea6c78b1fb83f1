// A file's `user_version` is the number of schema steps that it has had.
#include "scheduler/storage/sqlite.h"

#include <fmt/format.h>
#include <sqlite3.h>

#include <system_error>

#include "base/error.h"

namespace lorafleet::scheduler {

std::unique_ptr<SQLite::Database> open_sqlite(const std::filesystem::path& file,
                                              const SqliteSchema& schema) try {
  auto sqlite =
      std::make_unique<SQLite::Database>(file.string(), SQLite::OPEN_READWRITE | SQLite::OPEN_CREATE);
  const int version = sqlite->execAndGet("PRAGMA user_version").getInt();
  if (version < 0 || version > std::ssize(schema.steps)) {
    throw InputError(fmt::format("{} has schema version {}, from a later lorafleet; this one reads up to {}",
                                 file.string(), version, schema.steps.size()));
  }
  if (version == 0) sqlite->exec(schema.for_new_file);
  sqlite->exec("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL");
  int growth_bytes = schema.growth_bytes;
  sqlite3_file_control(sqlite->getHandle(), "main", SQLITE_FCNTL_CHUNK_SIZE, &growth_bytes);
  if (version == std::ssize(schema.steps)) return sqlite;
  SQLite::Transaction transaction(*sqlite);
  for (const char* step : schema.steps.subspan(version)) sqlite->exec(step);
  sqlite->exec(fmt::format("PRAGMA user_version = {}", schema.steps.size()));
  transaction.commit();
  sqlite3_wal_checkpoint(sqlite->getHandle(), nullptr);
  return sqlite;
} catch (const SQLite::Exception& error) {
  throw DamagedFileError(fmt::format("cannot open {} {}: {}", schema.what, file.string(), error.what()));
}

void snapshot_sqlite(const std::filesystem::path& file, const std::filesystem::path& copy) {
  constexpr int kBusyTimeoutMs = 5000;
  SQLite::Database reader(file.string(), SQLite::OPEN_READONLY, kBusyTimeoutMs);
  try {
    bound({reader, "VACUUM INTO ?"}, copy.string()).exec();
  } catch (const SQLite::Exception& error) {
    if (error.getErrorCode() != SQLITE_FULL) throw DamagedFileError(error.getErrorStr());
    throw std::system_error(std::make_error_code(std::errc::no_space_on_device));
  }
}

void require_sound_sqlite(const std::filesystem::path& file) {
  std::string verdict;
  try {
    verdict = SQLite::Database(file.string()).execAndGet("PRAGMA quick_check(1)").getString();
  } catch (const SQLite::Exception& error) {
    verdict = error.what();
  }
  if (verdict != "ok") throw InputError(fmt::format("{} is damaged: {}", file.filename().string(), verdict));
}

void run_with_backup(SQLite::Database& sqlite, const std::filesystem::path& file, const char* statements) {
  bound({sqlite, "ATTACH ? AS backup"}, file.string()).exec();
  const auto detach = [](SQLite::Database* attached) { attached->tryExec("DETACH backup"); };
  const std::unique_ptr<SQLite::Database, decltype(detach)> attached(&sqlite);
  transact(sqlite, [&] { sqlite.exec(statements); });
}

void transact(SQLite::Database& sqlite, const std::function<void()>& write) {
  // After a checkpoint the log is written from its start again, so a deletion can work on a full disk.
  for (int attempt = 0; attempt < 2; ++attempt) {
    try {
      SQLite::Transaction transaction(sqlite);
      write();
      return transaction.commit();
    } catch (const SQLite::Exception& error) {
      if (error.getErrorCode() != SQLITE_FULL) throw;
      sqlite3_wal_checkpoint(sqlite.getHandle(), nullptr);
    }
  }
  throw std::system_error(std::make_error_code(std::errc::no_space_on_device));
}

}  // namespace lorafleet::scheduler
