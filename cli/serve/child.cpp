// A child process that runs this same binary.
#include "cli/serve/child.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <system_error>
#include <thread>

#include "cli/startup_report.h"

namespace lorafleet::cli {
namespace {

constexpr int kPipeFd = 3;
// Unlike its path, this still names the running binary after an upgrade has replaced the file.
constexpr const char* kSelf = "/proc/self/exe";

std::array<int, 2> open_pipe() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot make a pipe to a worker");
  }
  return ends;
}

std::vector<char*> pointers(std::vector<std::string>& strings) {
  std::vector<char*> result;
  result.reserve(strings.size() + 1);
  for (std::string& text : strings) result.push_back(text.data());
  result.push_back(nullptr);
  return result;
}

pid_t spawn(Launch launch, int pipe_fd) {
  launch.arguments.insert(launch.arguments.begin(), std::filesystem::read_symlink(kSelf));
  launch.arguments.push_back(fmt::format("--supervisor-fd={}", kPipeFd));
  const std::vector<char*> arguments = pointers(launch.arguments);
  const std::vector<char*> environment = pointers(launch.environment);
  // If it was inherited as ignored, children would be reaped before waitpid saw them.
  std::signal(SIGCHLD, SIG_DFL);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, pipe_fd, kPipeFd);
  // A worker must not hold the gateway's sockets or the store's lock.
  posix_spawn_file_actions_addclosefrom_np(&actions, kPipeFd + 1);
  pid_t pid = 0;
  const int error = posix_spawn(&pid, kSelf, &actions, nullptr, arguments.data(), environment.data());
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) throw std::system_error(error, std::generic_category(), "cannot start a worker");
  return pid;
}

std::string describe(int wait_status) {
  if (WIFEXITED(wait_status)) return fmt::format("it exited with status {}", WEXITSTATUS(wait_status));
  const int signal = WTERMSIG(wait_status);
  return fmt::format("it was ended by signal {} ({}){}", signal, strsignal(signal),
                     signal == SIGKILL ? ", as happens when memory runs out" : "");
}

}  // namespace

Child::Child(const Launch& launch) : Child(launch, open_pipe()) {}

Child::Child(const Launch& launch, std::array<int, 2> pipe) : pipe_(pipe[0]) {
  const Descriptor write_end(pipe[1]);
  pid_ = spawn(launch, write_end.number());
}

Child::~Child() {
  if (wait_status_) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

std::optional<Exit> Child::poll() {
  if (int status = 0; !wait_status_ && waitpid(pid_, &status, WNOHANG) == pid_) wait_status_ = status;
  std::array<char, 1024> chunk{};
  for (ssize_t count = 0; (count = read(pipe_.number(), chunk.data(), chunk.size())) > 0;) {
    report_.append(chunk.data(), count);
  }
  if (!wait_status_) return std::nullopt;
  std::string reason = report_;
  std::erase(reason, kLoadedMark);
  return Exit{*wait_status_ == 0, reason.empty() ? describe(*wait_status_) : reason};
}

bool Child::loaded() const { return report_.starts_with(kLoadedMark); }

void Child::ask_to_stop(int signal) const {
  if (wait_status_) return;
  kill(pid_, signal);
  kill(pid_, SIGCONT);  // A paused process would not see it.
}

void Child::wait_until(std::chrono::steady_clock::time_point deadline) {
  while (!poll() && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

}  // namespace lorafleet::cli
