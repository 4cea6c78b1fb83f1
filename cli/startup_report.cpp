// How a process reports that it has loaded or failed.
#include "cli/startup_report.h"

#include <poll.h>
#include <spdlog/spdlog.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <climits>
#include <csignal>
#include <cstdio>

#include "base/error.h"

namespace lorafleet::cli {
namespace {

// `serve` may not read until this process has ended, so a message must fit the pipe.
bool send(int fd, std::string_view bytes) {
  bytes = bytes.substr(0, PIPE_BUF);
  return write(fd, bytes.data(), bytes.size()) == static_cast<ssize_t>(bytes.size());
}

}  // namespace

void print_error(std::string_view reason) noexcept {
  std::fprintf(stderr, "lorafleet: error: %.*s\n", static_cast<int>(reason.size()), reason.data());
}

StatusReporter::StatusReporter(std::optional<int> supervisor_fd, LogFormat format)
    : supervisor_fd_(supervisor_fd), format_(format) {
  if (!supervisor_fd_) return;
  // Started as /proc/self/exe, the process would be listed as "exe".
  prctl(PR_SET_NAME, "lorafleet");
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  // A parent that died before that call has closed its end.
  pollfd pipe{.fd = *supervisor_fd_};
  if (poll(&pipe, 1, 0) > 0) throw InputError("the `serve` that started this worker has ended");
}

void StatusReporter::loaded() const {
  if (supervisor_fd_) send(*supervisor_fd_, {&kLoadedMark, 1});
}

void StatusReporter::failed(std::string_view reason) const {
  if (supervisor_fd_ && send(*supervisor_fd_, reason)) return;
  if (format_ == LogFormat::kJson) return spdlog::critical("{}", reason);
  print_error(reason);
}

}  // namespace lorafleet::cli
