// The catalog's SQLite schema and statements.
#include "scheduler/store/database.h"

#include <SQLiteCpp/SQLiteCpp.h>
#include <fmt/format.h>

#include "config/error.h"

namespace lorafleet::scheduler {
namespace {

constexpr int kSchemaVersion = 1;

// The empty tenant is the operator, whose names everyone shares.
constexpr const char* kSchema = R"(
  BEGIN;
  CREATE TABLE starts (count INTEGER NOT NULL);
  INSERT INTO starts VALUES (0);
  CREATE TABLE adapters (
    tenant TEXT NOT NULL,
    name TEXT NOT NULL,
    version INTEGER NOT NULL,
    digest TEXT NOT NULL,
    path TEXT NOT NULL,
    created_s INTEGER NOT NULL,
    PRIMARY KEY (tenant, name));
  CREATE INDEX adapters_by_digest ON adapters (digest);
  PRAGMA user_version = 1;
  COMMIT;
)";

const char* const kSelect = "SELECT name, version, digest, path, created_s FROM adapters WHERE tenant = ''";

messages::CatalogEntry entry_of(const SQLite::Statement& row) {
  return {.name = row.getColumn(0).getString(),
          .version = row.getColumn(1).getInt(),
          .digest = row.getColumn(2).getString(),
          .path = row.getColumn(3).getString(),
          .created_s = row.getColumn(4).getInt64()};
}

}  // namespace

Database::Database(const std::filesystem::path& file) {
  try {
    sqlite_ = std::make_unique<SQLite::Database>(file.string(), SQLite::OPEN_READWRITE | SQLite::OPEN_CREATE);
    const int version = sqlite_->execAndGet("PRAGMA user_version").getInt();
    if (version > kSchemaVersion) {
      throw InputError(
          fmt::format("{} has schema version {}, from a later lorafleet; this one reads up to {}",
                      file.string(), version, kSchemaVersion));
    }
    sqlite_->exec("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL");
    if (version == 0) sqlite_->exec(kSchema);
  } catch (const SQLite::Exception& error) {
    throw InputError(fmt::format("cannot open the catalog {}: {}", file.string(), error.what()));
  }
}

Database::~Database() = default;

uint64_t Database::count_start() {
  sqlite_->exec("UPDATE starts SET count = count + 1");
  return sqlite_->execAndGet("SELECT count FROM starts").getInt64();
}

std::vector<messages::CatalogEntry> Database::entries() const {
  SQLite::Statement query(*sqlite_, kSelect);
  std::vector<messages::CatalogEntry> found;
  while (query.executeStep()) found.push_back(entry_of(query));
  return found;
}

std::optional<messages::CatalogEntry> Database::find(const std::string& name) const {
  SQLite::Statement query(*sqlite_, std::string(kSelect) + " AND name = ?");
  query.bind(1, name);
  return query.executeStep() ? std::optional(entry_of(query)) : std::nullopt;
}

bool Database::names_digest(const std::string& digest) const {
  SQLite::Statement query(*sqlite_, "SELECT 1 FROM adapters WHERE digest = ?");
  query.bind(1, digest);
  return query.executeStep();
}

void Database::put(const messages::CatalogEntry& entry) {
  SQLite::Statement insert(*sqlite_, "INSERT OR REPLACE INTO adapters VALUES ('', ?, ?, ?, ?, ?)");
  insert.bind(1, entry.name);
  insert.bind(2, entry.version);
  insert.bind(3, entry.digest);
  insert.bind(4, entry.path);
  insert.bind(5, entry.created_s);
  insert.exec();
}

bool Database::remove(const std::string& name) {
  SQLite::Statement removal(*sqlite_, "DELETE FROM adapters WHERE tenant = '' AND name = ?");
  removal.bind(1, name);
  return removal.exec() > 0;
}

}  // namespace lorafleet::scheduler
