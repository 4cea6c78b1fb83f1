// Lays out tables.
#include "cli/client/terminal.h"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/error.h"
#include "base/strings/printable.h"
#include "base/strings/utf8.h"

namespace lorafleet::cli::client {
namespace {

constexpr size_t kMaxPaddedColumns = 64;  // A longer cell shifts its own row alone.

}  // namespace

void log_to_standard_error() {
  spdlog::set_default_logger(spdlog::stderr_color_mt("client"));
  spdlog::set_pattern("lorafleet: %v");
}

void write_output(std::string_view bytes) {
  const std::string shown = isatty(STDOUT_FILENO) == 1 ? printable_lines(bytes) : std::string(bytes);
  std::fwrite(shown.data(), 1, shown.size(), stdout);
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
    throw InputError("cannot write to standard output: " + std::generic_category().message(errno));
}

std::string one_line(std::string_view text) {
  std::string line(text);
  std::ranges::replace_if(line, [](unsigned char byte) { return byte < ' ' || byte == 0x7F; }, ' ');
  return printable(line);
}

std::string format_time(int64_t unix_s) { return fmt::format("{:%F %R}", fmt::gmtime(std::time_t{unix_s})); }

std::string time_left(double items_per_s, int64_t items) {
  const auto seconds = static_cast<int64_t>(static_cast<double>(items) / items_per_s);
  return fmt::format("{}:{:02}:{:02} left", seconds / 3600, seconds / 60 % 60, seconds % 60);
}

std::string counted(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

void print_table(const std::vector<Row>& rows) {
  std::vector<size_t> widths(rows.front().cells.size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < widths.size(); ++i) {
      widths[i] = std::max(widths[i], std::min(count_characters(row.cells[i]), kMaxPaddedColumns));
    }
  }
  for (const Row& row : rows) {
    std::string line;
    for (size_t i = 0; i < widths.size(); ++i) {
      const std::string cell = row.cells[i].empty() ? "-" : one_line(row.cells[i]);
      line += cell;
      if (i + 1 < widths.size())
        line.append(2 + widths[i] - std::min(widths[i], count_characters(cell)), ' ');
    }
    fmt::print("{}\n", line);
    for (const std::string& note : row.notes) fmt::print("    {}\n", one_line(note));
  }
}

}  // namespace lorafleet::cli::client
