// Both ends of a socket that carries lists of strings. A request is the kind, the text, the tenant and any
// new tokens; a reply is the error and the compiled grammar.
#include "worker/constraints/compiler_process.h"

#include <fmt/format.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <fstream>
#include <optional>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/lru.h"

namespace lorafleet::worker {
namespace {

using Strings = std::vector<std::string>;

// Processor time, so that the verdict does not depend on the machine's load.
constexpr int kMaxCompileSeconds = 20;
constexpr rlim_t kMaxChildBytes = rlim_t{2} << 30;
constexpr size_t kMaxCompiledBytes = size_t{256} << 20;
constexpr int kNiceness = 5;  // Steps go first.

void append_size(std::string& bytes, uint64_t size) {
  bytes.append(reinterpret_cast<char*>(&size), sizeof size);
}

bool send_strings(int socket, const Strings& strings) {
  std::string body;
  for (const std::string& string : strings) {
    append_size(body, string.size());
    body += string;
  }
  std::string bytes;
  append_size(bytes, body.size());
  bytes += body;
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t sent = send(socket, &bytes[done], bytes.size() - done, MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return false;
    done += std::max<ssize_t>(sent, 0);
  }
  return true;
}

bool receive_bytes(int socket, char* to, size_t size) {
  for (size_t done = 0; done < size;) {
    const ssize_t received = recv(socket, to + done, size - done, MSG_WAITALL);
    if (received == 0 || (received < 0 && errno != EINTR)) return false;
    done += std::max<ssize_t>(received, 0);
  }
  return true;
}

std::optional<Strings> receive_strings(int socket) {
  uint64_t size = 0;
  if (!receive_bytes(socket, reinterpret_cast<char*>(&size), sizeof size)) return std::nullopt;
  std::string body(size, '\0');
  if (!receive_bytes(socket, body.data(), body.size())) return std::nullopt;
  Strings strings;
  for (size_t done = 0; done + sizeof size <= body.size(); done += sizeof size + strings.back().size()) {
    std::memcpy(&size, &body[done], sizeof size);
    strings.push_back(body.substr(done + sizeof size, size));
  }
  return strings;
}

// SIGPROF ends the process when the time is up. 0 lifts the limit.
void limit_time(int seconds) {
  const itimerval timer{.it_value = {.tv_sec = seconds}};
  setitimer(ITIMER_PROF, &timer, nullptr);
}

// A sanitizer's shadow memory counts as data.
rlim_t data_bytes() {
  constexpr int kDataField = 6;
  std::ifstream sizes("/proc/self/statm");
  rlim_t pages = 0;
  for (int field = 0; field < kDataField; ++field) sizes >> pages;
  return pages * sysconf(_SC_PAGESIZE);
}

void limit_process() {
  const rlim_t most = data_bytes() + kMaxChildBytes;
  const rlimit memory{most, most};
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_DATA, &memory);
  setrlimit(RLIMIT_CORE, &no_core);
  setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + kNiceness);
  // The worker decides when this ends, also when its whole group of processes is told to drain.
  sigset_t blocked;
  sigemptyset(&blocked);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&blocked, signal);
  sigprocmask(SIG_SETMASK, &blocked, nullptr);
  std::signal(SIGPROF, SIG_DFL);
}

Strings answer(text::GrammarCompiler& compiler, const text::TokenTable& table, const Strings& request) {
  try {
    std::string compiled =
        compiler.compile(static_cast<text::GrammarKind>(request.at(0).at(0)), request.at(1));
    if (compiled.size() > kMaxCompiledBytes) throw InputError("it is too large once compiled");
    // A grammar that hangs or crashes on its first mask does so here.
    std::vector<uint32_t> mask;
    text::Matcher(text::Grammar(compiled, table), {}).fill(mask);
    return {"", std::move(compiled)};
  } catch (const std::exception& error) {
    return {*error.what() != '\0' ? error.what() : "it is malformed", ""};
  }
}

}  // namespace

int serve_compiles() {
  limit_process();
  std::optional<text::TokenTable> table;
  // By tenant. A compiler is quicker with rules that it has seen, which another tenant could time.
  constexpr int kKeptCompilers = 8;
  Lru<std::string, std::unique_ptr<text::GrammarCompiler>> compilers;
  while (const std::optional<Strings> request = receive_strings(STDIN_FILENO)) {
    if (request->size() > 3) {
      compilers = {};
      table.emplace(Strings(request->begin() + 3, request->end()));
    }
    if (!table) return 1;
    const std::string& tenant = request->at(2);
    if (!compilers.contains(tenant)) {
      compilers.make_room(1, kKeptCompilers);
      compilers.put(tenant, std::make_unique<text::GrammarCompiler>(*table));
    }
    limit_time(kMaxCompileSeconds);
    const Strings reply = answer(**compilers.use(tenant), *table, *request);
    limit_time(0);
    if (!send_strings(STDIN_FILENO, reply)) break;
  }
  return 0;
}

CompilerProcess::CompilerProcess() {
  const auto refuse = [](int error) {
    throw InputError(fmt::format("the worker cannot start its compiler: {}", std::strerror(error)));
  };
  std::array<int, 2> ends = {};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) refuse(errno);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
  posix_spawn_file_actions_addclosefrom_np(&actions, STDERR_FILENO + 1);
  std::string name = "lorafleet";
  std::string command(kCompileCommand);
  const std::array<char*, 3> arguments = {name.data(), command.data(), nullptr};
  const int error = posix_spawn(&child_, "/proc/self/exe", &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  socket_ = ends[0];
  if (error == 0) return;
  close(socket_);
  refuse(error);
}

CompilerProcess::~CompilerProcess() {
  interrupt();
  waitpid(child_, nullptr, 0);
  close(socket_);
}

void CompilerProcess::interrupt() const { kill(child_, SIGKILL); }

bool CompilerProcess::alive() const {
  siginfo_t death = {};
  return waitid(P_PID, child_, &death, WEXITED | WNOHANG | WNOWAIT) == 0 && death.si_pid == 0;
}

CompileOutcome CompilerProcess::compile(const std::string& table_key, const text::TokenTable& table,
                                        const std::string& tenant, text::GrammarKind kind,
                                        const std::string& text) {
  Strings request = {std::string(1, static_cast<char>(kind)), text, tenant};
  if (std::exchange(table_key_, table_key) != table_key)
    request.insert(request.end(), table.tokens().begin(), table.tokens().end());
  std::optional<Strings> reply = send_strings(socket_, request) ? receive_strings(socket_) : std::nullopt;
  if (!reply || reply->size() != 2) return cause_of_death();
  return {.compiled = std::move((*reply)[1]), .error = std::move((*reply)[0])};
}

CompileOutcome CompilerProcess::cause_of_death() const {
  siginfo_t death = {};
  shutdown(socket_, SHUT_RDWR);
  waitid(P_PID, child_, &death, WEXITED | WNOWAIT);
  if (death.si_status == SIGPROF)
    return {.error = fmt::format("it is too complex: compiling it takes over {} s", kMaxCompileSeconds)};
  if (death.si_status == SIGKILL) return {.error = "the worker's compiler was killed", .repeatable = false};
  return {.error = "it is too complex: the compiler ran out of memory or stack"};
}

}  // namespace lorafleet::worker
