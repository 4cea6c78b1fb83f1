// The durable rows of a data folder: names, versions, what each content's check showed, and a count of
// starts.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "messages/catalog.h"
#include "scheduler/store/inspector.h"

namespace SQLite {  // NOLINT(readability-identifier-naming)
class Database;
}

namespace lorafleet::scheduler {

class Database {
 public:
  // Brings an older schema up to date. Throws InputError for a damaged file, or one that a later release
  // wrote.
  explicit Database(const std::filesystem::path& file);
  ~Database();

  // 1 the first time that it is called on this file.
  uint64_t count_start();
  // These two number the transactions that changed a name or a fact.
  uint64_t changes() const;
  void count_change();

  // The versions come without their summaries.
  std::vector<messages::CatalogEntry> entries() const;
  bool has_versions() const;
  std::vector<messages::CatalogEntry> deleted_entries() const;  // With only their names and `last_issued`.
  int last_issued(const messages::TenantName& name) const;      // Of a deleted name too; 0 for none.
  std::optional<messages::CatalogEntry> find(const messages::TenantName& name) const;
  std::vector<messages::TenantName> names_with(const std::string& digest) const;
  std::string flag_digest(const std::string& name) const;  // Of a shared name; empty if none.

  std::map<std::string, std::string> facts() const;
  uint64_t bytes_of(const std::string& tenant) const;  // Of the content that its versions have.

  messages::ChangePage read_log(const messages::ReadChanges& query) const;

  std::vector<CheckedContent> all_content() const;
  std::optional<CheckedContent> find_content(const std::string& digest) const;

  // The changes that `write` makes are all on disk when this returns, or none is made. A full disk throws
  // std::system_error.
  void transact(const std::function<void()>& write);
  void put(const messages::CatalogEntry& entry);   // With no versions, it deletes the name.
  void log(const messages::LoggedChange& change);  // It gets the next id, and the tenant's oldest may go.
  void set_fact(const std::string& key, const std::string& value);
  void forget_checks();
  void set_flag_digest(const std::string& name, const std::string& digest);
  void put_content(const CheckedContent& content);
  void remove_content(const std::string& digest);

 private:
  std::unique_ptr<SQLite::Database> sqlite_;
};

}  // namespace lorafleet::scheduler
