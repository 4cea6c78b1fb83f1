// The SQLite file of batch jobs: statements that are prepared once, and durable transactions.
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

inline constexpr const char* kJobsFile = "jobs.sqlite";
inline constexpr const char* kInputsFolder = "files";

class JobDatabase {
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
  explicit JobDatabase(const std::filesystem::path& file);
  ~JobDatabase();

  Rows query(const std::string& sql, Values values = {});
  int64_t integer(const std::string& sql, Values values = {});  // The first value; 0 if there is none.
  int change(const std::string& sql, Values values = {});       // Returns the number of rows changed.

  // All of `write` is on disk when this returns, or none of it. It may run twice. A full disk throws
  // std::system_error.
  void transact(const std::function<void()>& write);
  // Adds the files and jobs of a backup's database that this one has never had.
  void restore(const std::filesystem::path& file);
  // Gives some free pages back to the file system. Returns whether there are more.
  bool shrink();

 private:
  SQLite::Statement& prepared(const std::string& sql, Values values);

  std::unique_ptr<SQLite::Database> sqlite_;
  std::unordered_map<std::string, std::unique_ptr<SQLite::Statement>> statements_;
};

// `prefix` and 96 random bits.
std::string random_id(std::string_view prefix);

}  // namespace lorafleet::scheduler
