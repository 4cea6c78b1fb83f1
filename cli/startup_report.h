// How a process reports that it has loaded or failed: to the user, or through a pipe to the `serve` that
// started it.
#pragma once

#include <optional>
#include <string_view>

#include "config/settings.h"

namespace lorafleet::cli {

// What the pipe carries: this byte once the model has loaded, and the reason if the worker fails.
inline constexpr char kLoadedMark = '\x01';

void print_error(std::string_view reason) noexcept;

class StatusReporter {
 public:
  // With a pipe, this also ties the process's life to that of its parent.
  StatusReporter(std::optional<int> supervisor_fd, LogFormat format);

  void loaded() const;
  void failed(std::string_view reason) const;

 private:
  std::optional<int> supervisor_fd_;
  LogFormat format_;
};

}  // namespace lorafleet::cli
