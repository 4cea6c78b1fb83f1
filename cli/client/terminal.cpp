// Lays out tables, and draws progress on one line.
#include "cli/client/terminal.h"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "config/error.h"

namespace lorafleet::cli::client {
namespace {

constexpr size_t kBarColumns = 24;
constexpr size_t kMaxPaddedColumns = 64;  // A longer cell shifts its own row alone.
constexpr auto kDrawPeriod = std::chrono::milliseconds(100);
constexpr const char* kClearLine = "\r\x1b[K";

size_t columns_of(std::string_view utf8) {
  return std::ranges::count_if(utf8, [](unsigned char byte) { return (byte & 0xC0) != 0x80; });
}

}  // namespace

void log_to_standard_error() {
  spdlog::set_default_logger(spdlog::stderr_color_mt("client"));
  spdlog::set_pattern("lorafleet: %v");
}

void write_output(std::string_view bytes) {
  std::fwrite(bytes.data(), 1, bytes.size(), stdout);
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
    throw InputError("cannot write to standard output: " + std::generic_category().message(errno));
}

std::string one_line(std::string_view text) {
  std::string line(text);
  std::ranges::replace_if(line, [](unsigned char byte) { return byte < ' ' || byte == 0x7F; }, ' ');
  return line;
}

std::string format_bytes(uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB"};
  double size = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; size >= 1024 && unit + 1 < kUnits.size(); ++unit) size /= 1024;
  return fmt::format("{:.1f} {}", size, kUnits[unit]);
}

std::string format_time(int64_t unix_s) { return fmt::format("{:%F %R}", fmt::gmtime(std::time_t{unix_s})); }

std::string counted(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

void print_table(const std::vector<Row>& rows) {
  std::vector<size_t> widths(rows.front().cells.size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < widths.size(); ++i) {
      widths[i] = std::max(widths[i], std::min(columns_of(row.cells[i]), kMaxPaddedColumns));
    }
  }
  for (const Row& row : rows) {
    std::string line;
    for (size_t i = 0; i < widths.size(); ++i) {
      const std::string cell = row.cells[i].empty() ? "-" : one_line(row.cells[i]);
      line += cell;
      if (i + 1 < widths.size()) line.append(2 + widths[i] - std::min(widths[i], columns_of(cell)), ' ');
    }
    fmt::print("{}\n", line);
    for (const std::string& note : row.notes) fmt::print("    {}\n", one_line(note));
  }
}

ProgressLine::ProgressLine(std::string_view title) : title_(title), visible_(isatty(STDERR_FILENO) == 1) {}

void ProgressLine::show_count(size_t done, size_t total, std::string_view note) {
  if (is_due()) draw(done, total, fmt::format("{}/{}{}", done, total, note));
}

sdk::Progress ProgressLine::bytes() {
  return [this](uint64_t done, uint64_t total) {
    if (is_due()) draw(done, total, format_bytes(done) + (total == 0 ? "" : " of " + format_bytes(total)));
  };
}

void ProgressLine::clear() {
  if (drawn_) std::fputs(kClearLine, stderr);
  drawn_ = false;
}

bool ProgressLine::is_due() {
  return visible_ && (!drawn_ || std::chrono::steady_clock::now() >= next_draw_);
}

void ProgressLine::draw(uint64_t done, uint64_t total, std::string_view figures) {
  const std::string bar =
      total == 0 ? ""
                 : fmt::format("[{:<{}}] ", std::string(kBarColumns * std::min(done, total) / total, '#'),
                               kBarColumns);
  fmt::print(stderr, "{}{} {}{}", kClearLine, title_, bar, figures);
  drawn_ = true;
  next_draw_ = std::chrono::steady_clock::now() + kDrawPeriod;
}

}  // namespace lorafleet::cli::client
