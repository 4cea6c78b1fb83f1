// A progress bar on standard error, and sizes as people read them.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace lorafleet {

std::string format_bytes(uint64_t bytes);

// On a terminal it redraws one line, which never wraps, and clears it at the end.
class ProgressLine {
 public:
  // What it does when standard error is no terminal.
  enum class InLog { kSilent, kNowAndThen };

  explicit ProgressLine(std::string_view title, InLog in_log = InLog::kSilent);
  ~ProgressLine() { clear(); }
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;

  // These are cheap to call often: they draw a few times a second. A total of 0 is unknown.
  bool is_due(uint64_t done, uint64_t total) const;
  void show(uint64_t done, uint64_t total, std::string_view figures);
  void show_count(size_t done, size_t total, std::string_view note = "");
  std::function<void(uint64_t done, uint64_t total)> bytes();
  // Call it before printing anything else.
  void clear();

 private:
  std::string title_;
  bool on_terminal_;
  bool visible_;
  bool drawn_ = false;
  std::chrono::steady_clock::time_point next_draw_;
};

}  // namespace lorafleet
