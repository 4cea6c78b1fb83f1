// Opens and writes the data folder's SQLite files: the catalog, the jobs and the usage.
#pragma once

#include <SQLiteCpp/SQLiteCpp.h>

#include <filesystem>
#include <functional>
#include <memory>
#include <span>

#include "base/error.h"

namespace lorafleet::scheduler {

class DamagedFileError : public InputError {
 public:
  using InputError::InputError;
};

struct SqliteSchema {
  const char* what = "";               // For messages, such as "the catalog".
  std::span<const char* const> steps;  // Step i leads from version i to i + 1.
  const char* for_new_file = "";       // Pragmas that must come before the first table.
  int growth_bytes = 0;                // The file grows by this much at a time.
};

// Brings an older file up to date. Throws DamagedFileError, or InputError if a later release wrote it.
std::unique_ptr<SQLite::Database> open_sqlite(const std::filesystem::path& file, const SqliteSchema& schema);

// All of `write` is on disk when this returns, or none of it. It may run twice. A full disk throws
// std::system_error.
void transact(SQLite::Database& sqlite, const std::function<void()>& write);

// Writes a copy of the file as it is at this moment, which another connection may go on changing.
void snapshot_sqlite(const std::filesystem::path& file, const std::filesystem::path& copy);
// Throws InputError, with the name of the file, if it is damaged.
void require_sound_sqlite(const std::filesystem::path& file);
// Runs `statements` in one transaction, in which `file` is the schema `backup`.
void run_with_backup(SQLite::Database& sqlite, const std::filesystem::path& file, const char* statements);

// Readies the statement to run again with these values.
template <class Statement = SQLite::Statement, class... Values>
SQLite::Statement& bound(Statement&& statement, const Values&... values) {
  statement.reset();
  int index = 0;
  (statement.bind(++index, values), ...);
  return statement;
}

}  // namespace lorafleet::scheduler
