// Ends the process on SIGINT, on SIGTERM, or when a role cannot go on.
#include "cli/shutdown.h"

#include <spdlog/spdlog.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>

namespace lorafleet::cli {
namespace {

// For destroying the roles, after any draining.
constexpr std::chrono::seconds kGrace{8};

sigset_t stop_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  return signals;
}

}  // namespace

Shutdown::Shutdown(const StatusReporter& status, std::chrono::milliseconds drain_timeout)
    : status_(status), drain_timeout_(drain_timeout) {
  std::signal(SIGPIPE, SIG_IGN);
  const sigset_t signals = stop_signals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  watcher_ = std::thread([this] { watch(); });
}

Shutdown::~Shutdown() {
  {
    const std::lock_guard lock(mutex_);
    finished_ = true;
    wake_watcher();
  }
  watcher_.join();
}

void Shutdown::wait() {
  std::unique_lock lock(mutex_);
  serving_ = true;
  changed_.wait(lock, [this] { return stopping_; });
}

bool Shutdown::wait_for(std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  serving_ = true;
  return changed_.wait_for(lock, timeout, [this] { return stopping_; });
}

std::optional<std::chrono::milliseconds> Shutdown::time_to_drain() const {
  const std::lock_guard lock(mutex_);
  return draining_ ? std::optional(drain_timeout_) : std::nullopt;
}

void Shutdown::fail(const std::string& reason) {
  const std::lock_guard lock(mutex_);
  if (failed_) return;
  failed_ = true;
  status_.failed(reason);
  if (!stopping_) wake_watcher();
}

std::function<void(const std::string&)> Shutdown::on_fatal() {
  return [this](const std::string& reason) { fail(reason); };
}

bool Shutdown::failed() const {
  const std::lock_guard lock(mutex_);
  return failed_;
}

void Shutdown::wake_watcher() { pthread_kill(watcher_.native_handle(), SIGINT); }

void Shutdown::watch() {
  const sigset_t signals = stop_signals();
  int signal = 0;
  sigwait(&signals, &signal);
  std::unique_lock lock(mutex_);
  if (finished_) return;
  if (!failed_) spdlog::info("stopping on {}", signal == SIGINT ? "SIGINT" : "SIGTERM");
  stopping_ = true;
  draining_ = signal == SIGTERM && !failed_;
  const timespec deadline{
      .tv_sec = (kGrace + std::chrono::ceil<std::chrono::seconds>(drain_timeout_) * int{draining_}).count()};
  if (serving_) {
    changed_.notify_all();
    lock.unlock();
    do {
      signal = sigtimedwait(&signals, nullptr, &deadline);
    } while (signal < 0 && errno == EINTR);
    lock.lock();
    if (finished_) return;
    if (signal < 0) spdlog::warn("still stopping after {} s; exiting now", deadline.tv_sec);
  }
  _exit(failed_ ? 1 : 0);
}

}  // namespace lorafleet::cli
