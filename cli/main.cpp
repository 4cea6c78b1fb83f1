// The binary: picks the command, loads its settings, and turns a failure into one line and an exit status.
#include <fmt/format.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>

#include "base/error.h"
#include "base/logging.h"
#include "base/strings/suggest.h"
#include "cli/bench/command.h"
#include "cli/client/command.h"
#include "cli/keys.h"
#include "cli/roles.h"
#include "cli/serve/serve.h"
#include "cli/shutdown.h"
#include "cli/startup_report.h"
#include "cli/vllm/command_line.h"
#include "config/load.h"
#include "worker/constraints/compiler_process.h"

namespace lorafleet::cli {
namespace {

using config::Command;

constexpr int kFailed = 1;
constexpr int kBadUsage = 2;

constexpr std::string_view kUsage =
    R"(lorafleet serves many LoRA adapters of one base model in shared batches.

Usage:
  lorafleet serve     MODEL [--adapter NAME=PATH]... [--replicas N]   all three roles on this machine
  lorafleet scheduler MODEL --listen tcp://HOST:PORT                  batches requests and keeps the adapters
  lorafleet gateway   MODEL --scheduler tcp://HOST:PORT               OpenAI's HTTP API
  lorafleet worker    MODEL --scheduler tcp://HOST:PORT               one replica of the model
  lorafleet adapter   check | add | list | activate | remove          checks adapters, and keeps a server's catalog
  lorafleet adapter   compare | rollback | note | log                 judges versions, and shows who changed what
  lorafleet adapter   merge | unmerge                                 folds adapters into a checkpoint or a replica
  lorafleet adapter   download NAME DIR                               fetches a version's files
  lorafleet train     NAME FILE                                       trains an adapter on a server's workers
  lorafleet training  list | show | cancel                            follows or stops such jobs
  lorafleet chat      [PROMPT] [--model NAME]                         asks a server's base, an adapter or a stack
  lorafleet batch     submit | run | list | show | cancel | results   runs files of requests as jobs
  lorafleet status                                                    lists a server's replicas
  lorafleet drain     REPLICA [--undo]                                moves a replica's requests away
  lorafleet quarantine list | lift                                    shows or ends the bars on what crashed workers
  lorafleet usage                                                     counts tokens by tenant and adapter
  lorafleet backup    FILE                                            saves a server's adapters, jobs and usage
  lorafleet restore   FILE                                            puts such a backup into a server
  lorafleet bench     [--url URL] [--adapters N]                      measures any OpenAI-style server
  lorafleet api-key   new --api-keys FILE                             makes a key, and adds its hash to the file
  lorafleet keys      DIR                                             makes the keys for --link-keys
  lorafleet --version

MODEL and PATH are folders or Hugging Face ids. `lorafleet COMMAND --help` lists a command's flags.
`serve` also takes the flags of `vllm serve`.
)";

bool is_help(const std::string& argument) { return argument == "--help" || argument == "-h"; }

Command find_command(const std::string& name) {
  if (name == config::command_name(Command::kBench)) return Command::kBench;
  const auto found = std::ranges::find(config::kCommands, name, config::command_name);
  if (found == config::kCommands.end()) {
    std::vector<std::string_view> names = client::command_words();
    std::ranges::transform(config::kCommands, std::back_inserter(names), config::command_name);
    names.insert(names.end(), {"bench", "keys", "help"});
    const std::string typed = name.substr(0, name.find('='));
    const std::string hint = typed == "run-batch" ? " (did you mean batch run?)" : did_you_mean(typed, names);
    throw InputError(fmt::format("unknown command '{}'{}; see `lorafleet --help`", typed, hint));
  }
  return *found;
}

std::string describe(Command command) {
  return command == Command::kBench ? bench::help_text() : config::help_text(command);
}

// Every stream is a socket, and the usual soft limit is 1,024.
void raise_open_files_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

int run(Command command, const std::vector<std::string>& arguments, const config::Environment& environment) {
  config::Problems problems;
  const vllm::Translation translation = vllm::translate(arguments, problems);
  const config::Settings settings =
      config::load_settings(command, translation.arguments, environment, problems);
  // The role would say this only at the next launch.
  if (!problems.empty() && !settings.role.insecure &&
      (command == Command::kServe || command == Command::kGateway))
    problems.note([&] { require_api_keys(settings); });
  problems.throw_if_any();

  start_logging(config::command_name(command), settings.role.log_level, settings.role.log_format);
  for (const std::string& note : translation.notes) spdlog::info("{}", note);
  raise_open_files_limit();
  const StatusReporter status(settings.supervisor_fd, settings.role.log_format);
  Shutdown shutdown(status, std::chrono::milliseconds(settings.role.drain_timeout_ms));
  try {
    if (settings.worker.dry_run) {
      print_memory_plan(settings);
    } else if (command == Command::kServe) {
      run_serve(settings, environment, shutdown);
    } else if (command == Command::kGateway) {
      run_gateway(settings, shutdown);
    } else if (command == Command::kScheduler) {
      run_scheduler(settings, shutdown);
    } else {
      run_worker(settings, shutdown, status);
    }
  } catch (const std::exception& error) {
    shutdown.fail(error.what());
  }
  return shutdown.failed() ? kFailed : 0;
}

int dispatch(std::vector<std::string> arguments) {
  if (arguments.empty()) {
    fmt::print(stderr, "{}", kUsage);
    return kBadUsage;
  }
  if (is_help(arguments.front()) || arguments.front() == "help") {
    if (arguments.size() == 1) {
      fmt::print("{}", kUsage);
      return 0;
    }
    arguments.erase(arguments.begin());
    arguments.emplace_back("--help");
  }
  if (client::is_command(arguments.front())) {
    raise_open_files_limit();
    return client::run(arguments, config::current_environment());
  }
  const std::string first = arguments.front();
  arguments.erase(arguments.begin());
  if (first == worker::kCompileCommand) return worker::serve_compiles();
  if (first == "--version") {
    fmt::print("lorafleet {}\n", LORAFLEET_VERSION);
    return 0;
  }
  if (first == "keys") {
    run_keys(arguments);
    return 0;
  }
  const Command command = find_command(first);
  if (std::ranges::any_of(arguments, is_help)) {
    fmt::print("{}", describe(command));
    return 0;
  }
  const config::Environment environment = config::current_environment();
  if (command == Command::kBench) {
    raise_open_files_limit();
    return bench::run(bench::read_options(arguments, environment)) ? 0 : kFailed;
  }
  return run(command, arguments, environment);
}

}  // namespace
}  // namespace lorafleet::cli

int main(int argc, char** argv) {
  using namespace lorafleet::cli;
  try {
    return dispatch({argv + 1, argv + argc});
  } catch (const lorafleet::config::SettingsError& error) {
    std::ranges::for_each(error.problems(), print_error);
    return kBadUsage;
  } catch (const std::exception& error) {
    print_error(error.what());
    return kBadUsage;
  }
}
