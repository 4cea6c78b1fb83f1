// An SQLite file, with its prepared statements.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <variant>

namespace SQLite {
class Database;
class Statement;
}  // namespace SQLite

namespace lorafleet::scheduler {

struct SqliteSchema;

class SqlFile {
 public:
  struct Blob {
    std::string_view bytes;
  };
  using Values = std::initializer_list<std::variant<int64_t, std::string_view, Blob>>;

  // A query that is being read. The same SQL must not run again while it lives.
  class Rows {
   public:
    explicit Rows(SQLite::Statement& statement) : statement_(statement) {}
    Rows(const Rows&) = delete;
    Rows& operator=(const Rows&) = delete;
    ~Rows();

    bool next();
    int64_t integer(const char* column) const;
    std::string text(const char* column) const;

   private:
    SQLite::Statement& statement_;
  };

  // Throws InputError if the file cannot be used.
  SqlFile(const std::filesystem::path& file, const SqliteSchema& schema);
  ~SqlFile();

  Rows query(const std::string& sql, Values values = {});
  int64_t integer(const std::string& sql, Values values = {});  // The first value; 0 if there is none.
  int change(const std::string& sql, Values values = {});       // Returns the number of rows changed.

  // All of `write` is on disk when this returns, or none of it. It may run twice. A full disk throws
  // std::system_error.
  void transact(const std::function<void()>& write);
  // Gives some free pages back to the file system. Returns whether there are more.
  bool shrink();

 protected:
  SQLite::Database& sqlite() const { return *sqlite_; }

 private:
  SQLite::Statement& prepared(const std::string& sql, Values values);

  std::unique_ptr<SQLite::Database> sqlite_;
  std::unordered_map<std::string, std::unique_ptr<SQLite::Statement>> statements_;
};

}  // namespace lorafleet::scheduler
