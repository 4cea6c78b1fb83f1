// Text for people: tables, sizes, and a line of progress.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "sdk/client.h"

namespace lorafleet::cli::client {

// Standard output holds only the result.
void log_to_standard_error();

// Writes to standard output at once. Throws InputError if this or an earlier write failed, as on a full disk.
void write_output(std::string_view bytes);

// Control characters, which a file's name or a server may hold, become spaces.
std::string one_line(std::string_view text);
std::string format_bytes(uint64_t bytes);
// 2026-01-31 12:00, in UTC.
std::string format_time(int64_t unix_s);
// "1 adapter", "2 adapters"
std::string counted(size_t count, std::string_view noun);

struct Row {
  std::vector<std::string> cells;  // An empty one shows as a dash.
  std::vector<std::string> notes;  // Indented lines below it.
};

// The first row is the heading.
void print_table(const std::vector<Row>& rows);

// A bar on standard error, if that is a terminal.
class ProgressLine {
 public:
  explicit ProgressLine(std::string_view title);
  ~ProgressLine() { clear(); }
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;

  // Cheap to call often: they draw a few times a second.
  void show_count(size_t done, size_t total, std::string_view note = "");
  sdk::Progress bytes();
  // Call it before printing anything else.
  void clear();

 private:
  bool is_due();
  void draw(uint64_t done, uint64_t total, std::string_view figures);

  std::string title_;
  bool visible_;
  bool drawn_ = false;
  std::chrono::steady_clock::time_point next_draw_;
};

}  // namespace lorafleet::cli::client
