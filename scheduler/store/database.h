// The durable rows of a data folder: adapter names, and how often a scheduler has opened it.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "messages/requests.h"

namespace SQLite {  // NOLINT(readability-identifier-naming)
class Database;
}

namespace lorafleet::scheduler {

// Each change is on disk when its call returns.
class Database {
 public:
  // Throws InputError for a damaged file, or one that a later release wrote.
  explicit Database(const std::filesystem::path& file);
  ~Database();

  // 1 the first time that it is called on this file.
  uint64_t count_start();

  std::vector<messages::CatalogEntry> entries() const;
  std::optional<messages::CatalogEntry> find(const std::string& name) const;
  bool names_digest(const std::string& digest) const;
  void put(const messages::CatalogEntry& entry);
  bool remove(const std::string& name);

 private:
  std::unique_ptr<SQLite::Database> sqlite_;
};

}  // namespace lorafleet::scheduler
