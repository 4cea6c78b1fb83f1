// A temporary folder for unpacked archives, which may be gigabytes.
#pragma once

#include <atomic>
#include <csignal>
#include <filesystem>
#include <thread>

namespace lorafleet::cli::client {

// It lies in $TMPDIR, and goes with this object or when SIGINT or SIGTERM ends the process.
class Scratch {
 public:
  // Make it before any other thread: they must inherit its signal mask. Throws InputError.
  Scratch();
  ~Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;

  // An empty folder within it. From any thread.
  std::filesystem::path new_folder();

  // For work that has more to undo. From then on the first signal makes `throw_if_interrupted` throw, and
  // ends the process only when this object is destroyed.
  void defer_signals() { defers_ = true; }
  void throw_if_interrupted() const;

 private:
  void watch();

  std::filesystem::path root_;
  sigset_t signals_{};
  std::atomic<size_t> folders_ = 0;
  std::atomic<bool> defers_ = false;
  std::atomic<bool> interrupted_ = false;
  std::atomic<bool> finished_ = false;
  std::thread watcher_;
};

}  // namespace lorafleet::cli::client
