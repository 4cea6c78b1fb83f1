// Draws the progress bar on one line that never wraps.
#include "cli/bench/progress.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>

namespace lorafleet::cli::bench {
namespace {

constexpr size_t kBarColumns = 24;
constexpr size_t kUsualColumns = 80;
constexpr double kDrawPeriodS = 0.1;
constexpr const char* kClearLine = "\r\x1b[K";

size_t terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : kUsualColumns;
}

}  // namespace

ProgressBar::ProgressBar(std::string_view title, size_t total)
    : title_(title), total_(total), visible_(total > 0 && isatty(STDERR_FILENO) == 1) {}

ProgressBar::~ProgressBar() {
  if (visible_) std::fputs(kClearLine, stderr);
}

void ProgressBar::show(const Tally& tally, double now_s) {
  if (!visible_ || now_s < next_draw_s_) return;
  next_draw_s_ = now_s + kDrawPeriodS;
  std::string line = fmt::format("{} [{:<{}}] {}/{}, {} open, {:.0f} s", title_,
                                 std::string(kBarColumns * tally.ended / total_, '#'), kBarColumns,
                                 tally.ended, total_, tally.open, now_s);
  if (tally.failed > 0) line += fmt::format(", {} failed", tally.failed);
  fmt::print(stderr, "{}{}", kClearLine, line.substr(0, terminal_columns() - 1));
}

}  // namespace lorafleet::cli::bench
