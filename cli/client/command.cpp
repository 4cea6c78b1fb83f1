// Finds the command, prints its help or runs it, and turns a failure into one line and an exit status.
#include "cli/client/command.h"

#include <fmt/format.h>

#include <algorithm>

#include "cli/client/actions.h"
#include "cli/client/terminal.h"
#include "cli/status.h"
#include "config/error.h"

namespace lorafleet::cli::client {
namespace {

using enum config::Command;

constexpr std::string_view kFamily = "adapter";

struct Entry {
  config::Command command;
  Exit (*action)(const Options&);
  std::string_view usage;
  std::string_view about;
};

// clang-format off
constexpr auto kEntries = std::to_array<Entry>({
    {kCheck, check,
     "  lorafleet adapter check    MODEL PATH...                           says whether MODEL can serve each\n"
     "  lorafleet adapter check    MODEL --all DIR\n",
     "Gives the verdict that a server of MODEL would, and needs none. It reads MODEL's weights only for an adapter\n"
     "that holds whole tensors. The exit status is 1 if any adapter is refused."},
    {kAdd, add,
     "  lorafleet adapter add      NAME PATH [--stage]                     uploads the next version of NAME\n"
     "  lorafleet adapter add      --all DIR                               names each by its path below DIR\n",
     "Sends only the adapter's own files, from this machine. With --all it goes on past refusals, and the exit\n"
     "status is 1 if there was any."},
    {kList, list,
     "  lorafleet adapter list     [NAME]                                  lists all adapters, or one's versions\n",
     "Staged and disabled adapters are listed too."},
    {kActivate, activate,
     "  lorafleet adapter activate NAME@VERSION                            promotes a version, or rolls back\n"
     "  lorafleet adapter activate NAME@VERSION --canary SHARE             gives it a share of NAME's requests\n"
     "  lorafleet adapter activate NAME --no-canary | --disable | --enable\n",
     "Running requests end on the version that they started with. Activating the canary version ends the canary."},
    {kRemove, remove,
     "  lorafleet adapter remove   NAME[@VERSION]...                       deletes all versions, or one\n",
     "The active and the canary version go only with the whole name."},
    {kMerge, merge,
     "  lorafleet adapter merge    MODEL PATH[:STRENGTH],... --output DIR  writes a Hugging Face checkpoint\n"
     "  lorafleet adapter merge    NAME[:STRENGTH],... --replica ID        folds them into a running replica\n",
     "With --output it needs no server, and takes paths or ids, not names of a server's catalog. With --replica it\n"
     "takes such names, and the replica then serves only that stack."},
    {kUnmerge, unmerge,
     "  lorafleet adapter unmerge  --replica ID                            gives it the base's weights again\n",
     "The replica then serves the base and every adapter."},
    {kBackup, backup,
     "  lorafleet backup FILE   saves a running server's catalog as a tar\n",
     "FILE appears, or is replaced, only once it is whole and on the disk."},
    {kRestore, restore,
     "  lorafleet restore FILE [--replace]   puts a backup into a running server\n",
     "It restores all of the backup or nothing. Names that are not in it stay."},
});
// clang-format on

constexpr std::string_view kPathNote =
    "MODEL is a folder or a Hugging Face id. PATH is either, or a tar, zip or .nemo file.\n";

std::string family_help() {
  std::string text = "Usage:\n";
  for (const Entry& entry : kEntries) {
    if (command_name(entry.command).starts_with(kFamily)) text += entry.usage;
  }
  return fmt::format("{}\n{}`lorafleet adapter COMMAND --help` lists a command's flags.\n", text, kPathNote);
}

std::string help_of(const Entry& entry) {
  const bool takes_path = entry.usage.find("PATH") != std::string_view::npos;
  return fmt::format(
      "Usage:\n{}\n{}\n{}\n{}\nDefaults are in parentheses. A flag such as --json is also the variable "
      "LORAFLEET_JSON.\n",
      entry.usage, entry.about, takes_path ? kPathNote : "", describe_options(entry.command));
}

bool is_help(const std::string& argument) { return argument == "--help" || argument == "-h"; }

// Takes the command's one or two words from the front.
const Entry& take_entry(std::vector<std::string>& arguments) {
  const int words = arguments.front() == kFamily ? 2 : 1;
  const std::string name = words == 1 ? arguments[0] : arguments[0] + " " + arguments[1];
  arguments.erase(arguments.begin(), arguments.begin() + words);
  for (const Entry& entry : kEntries) {
    if (command_name(entry.command) == name) return entry;
  }
  throw InputError(
      fmt::format("unknown command '{}'; see `lorafleet adapter --help`", name.substr(0, name.find('='))));
}

Exit dispatch(std::vector<std::string>& arguments, const config::Environment& environment) {
  if (arguments.front() == kFamily && (arguments.size() == 1 || is_help(arguments[1]))) {
    fmt::print(arguments.size() == 1 ? stderr : stdout, "{}", family_help());
    return arguments.size() == 1 ? Exit::kBadUsage : Exit::kDone;
  }
  const Entry& entry = take_entry(arguments);
  if (std::ranges::any_of(arguments, is_help)) {
    fmt::print("{}", help_of(entry));
    return Exit::kDone;
  }
  return entry.action(read_options(entry.command, arguments, environment));
}

Exit report(const sdk::Error& error) {
  using enum sdk::Error::Kind;
  std::string_view advice;
  if (error.status() == 401) advice = "; set --api-key or LORAFLEET_API_KEY";
  if (error.status() == 0 && error.kind() == kUnavailable)
    advice = "; is the server running, and is --url right?";
  print_error(one_line(fmt::format("{}{}", error.what(), advice)));
  if (error.kind() == kUnavailable) return Exit::kUnavailable;
  if (error.kind() == kDenied) return Exit::kDenied;
  return error.kind() == kLocal ? Exit::kBadUsage : Exit::kRefused;
}

}  // namespace

bool is_command(std::string_view first_argument) {
  return first_argument == kFamily || first_argument == command_name(kBackup) ||
         first_argument == command_name(kRestore);
}

int run(std::vector<std::string> arguments, const config::Environment& environment) {
  log_to_standard_error();
  try {
    return static_cast<int>(dispatch(arguments, environment));
  } catch (const sdk::Error& error) {
    return static_cast<int>(report(error));
  } catch (const std::exception& error) {
    print_error(one_line(error.what()));
    return static_cast<int>(Exit::kBadUsage);
  }
}

}  // namespace lorafleet::cli::client
