// Draws the bar.
#include "base/progress.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/strings/printable.h"

namespace lorafleet {
namespace {

constexpr size_t kBarColumns = 24;
constexpr size_t kUsualColumns = 80;
constexpr std::chrono::milliseconds kDrawPeriod{100};
constexpr std::chrono::milliseconds kLogPeriod{5000};
constexpr const char* kClearLine = "\r\x1b[K";

size_t terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : kUsualColumns;
}

}  // namespace

std::string format_bytes(uint64_t bytes) {
  constexpr std::array kUnits = {"B", "KiB", "MiB", "GiB", "TiB"};
  auto size = static_cast<double>(bytes);
  size_t unit = 0;
  for (; size >= 1024 && unit + 1 < kUnits.size(); ++unit) size /= 1024;
  return fmt::format("{:.{}f} {}", size, unit == 0 ? 0 : 1, kUnits[unit]);
}

ProgressLine::ProgressLine(std::string_view title, InLog in_log)
    : title_(printable(title)),
      on_terminal_(isatty(STDERR_FILENO) == 1),
      visible_(on_terminal_ || in_log == InLog::kNowAndThen) {}

bool ProgressLine::is_due(uint64_t done, uint64_t total) const {
  const bool ends_log = !on_terminal_ && done == total;
  return visible_ && (!drawn_ || ends_log || std::chrono::steady_clock::now() >= next_draw_);
}

void ProgressLine::show(uint64_t done, uint64_t total, std::string_view figures) {
  if (!is_due(done, total)) return;
  drawn_ = true;
  next_draw_ = std::chrono::steady_clock::now() + (on_terminal_ ? kDrawPeriod : kLogPeriod);
  if (!on_terminal_) return fmt::print(stderr, "{}: {}\n", title_, figures);
  std::string line = title_ + " ";
  if (total > 0)
    line +=
        fmt::format("[{:<{}}] ", std::string(kBarColumns * std::min(done, total) / total, '#'), kBarColumns);
  fmt::print(stderr, "{}{:.{}}", kClearLine, line.append(figures), terminal_columns() - 1);
}

void ProgressLine::show_count(size_t done, size_t total, std::string_view note) {
  if (is_due(done, total)) show(done, total, fmt::format("{}/{}{}", done, total, note));
}

std::function<void(uint64_t, uint64_t)> ProgressLine::bytes() {
  return [this](uint64_t done, uint64_t total) {
    if (is_due(done, total))
      show(done, total, format_bytes(done) + (total == 0 ? "" : " of " + format_bytes(total)));
  };
}

void ProgressLine::clear() {
  if (drawn_ && on_terminal_) std::fputs(kClearLine, stderr);
  drawn_ = false;
}

}  // namespace lorafleet
