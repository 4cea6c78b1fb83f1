// A progress bar on standard error, if that is a terminal.
#pragma once

#include <cstddef>
#include <string_view>

namespace lorafleet::cli::bench {

struct Tally {
  size_t ended = 0;
  size_t failed = 0;
  size_t open = 0;
};

class ProgressBar {
 public:
  // `title` must outlive it.
  ProgressBar(std::string_view title, size_t total);
  ~ProgressBar();  // Clears the line.
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  // Cheap to call often: it draws a few times a second.
  void show(const Tally& tally, double now_s);

 private:
  std::string_view title_;
  size_t total_;
  bool visible_;
  double next_draw_s_ = 0;
};

}  // namespace lorafleet::cli::bench
