// A thread waits for the signals, since a handler may not walk a folder.
#include "cli/client/scratch.h"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>

#include "base/error.h"

namespace lorafleet::cli::client {

namespace fs = std::filesystem;

Scratch::Scratch() {
  std::error_code error;
  std::string path = fs::temp_directory_path(error) / "lorafleet-XXXXXX";
  if (!error && mkdtemp(path.data()) == nullptr) error.assign(errno, std::generic_category());
  if (error) throw InputError(fmt::format("cannot make a temporary folder: {}; set TMPDIR", error.message()));
  root_ = path;
  sigemptyset(&signals_);
  sigaddset(&signals_, SIGINT);
  sigaddset(&signals_, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals_, nullptr);
  watcher_ = std::thread([this] { watch(); });
}

Scratch::~Scratch() {
  finished_ = true;
  pthread_kill(watcher_.native_handle(), SIGINT);
  watcher_.join();
  pthread_sigmask(SIG_UNBLOCK, &signals_, nullptr);
}

fs::path Scratch::new_folder() {
  fs::path folder = root_ / std::to_string(folders_++);
  fs::create_directory(folder);
  return folder;
}

void Scratch::throw_if_interrupted() const {
  if (interrupted_) throw std::runtime_error("interrupted");
}

void Scratch::watch() {
  int signal = 0;
  sigwait(&signals_, &signal);
  interrupted_ = !finished_;
  if (int second = 0; interrupted_ && defers_) sigwait(&signals_, &second);
  // Other threads may still be adding files.
  std::error_code error;
  for (int attempt = 0; attempt < 10 && fs::exists(root_, error); ++attempt) fs::remove_all(root_, error);
  if (!interrupted_) return;
  std::signal(signal, SIG_DFL);
  // Losing its folder may have ended the work, and then the destructor's SIGINT is pending.
  sigset_t received;
  sigemptyset(&received);
  sigaddset(&received, signal);
  pthread_sigmask(SIG_UNBLOCK, &received, nullptr);
  std::raise(signal);
  _exit(128 + signal);  // A container's first process outlives that.
}

}  // namespace lorafleet::cli::client
