// A child process that runs this same binary.
#pragma once

#include <sys/types.h>

#include <array>
#include <chrono>
#include <optional>
#include <string>
#include <vector>

#include "base/descriptor.h"

namespace lorafleet::cli {

struct Launch {
  std::vector<std::string> arguments;    // After the program's name.
  std::vector<std::string> environment;  // NAME=VALUE
};

struct Exit {
  bool clean = false;  // With status 0: someone asked it to stop.
  std::string reason;
};

// The kernel kills a child when the thread that made it ends, so make them on the main thread.
class Child {
 public:
  // Throws std::system_error if no process can be made.
  explicit Child(const Launch& launch);
  // Kills it if it still runs.
  ~Child();
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  pid_t pid() const { return pid_; }

  // Never blocks. Set once the process has ended.
  std::optional<Exit> poll();
  // As of the last poll.
  bool loaded() const;

  // SIGTERM has it drain first, and SIGINT does not.
  void ask_to_stop(int signal) const;
  void wait_until(std::chrono::steady_clock::time_point deadline);

 private:
  Child(const Launch& launch, std::array<int, 2> pipe);

  Descriptor pipe_;
  pid_t pid_ = 0;
  std::optional<int> wait_status_;
  std::string report_;  // All that the child has written to the pipe.
};

}  // namespace lorafleet::cli
