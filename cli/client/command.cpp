// Finds the command, prints its help or runs it, and turns a failure into one line and an exit status.
#include "cli/client/command.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/strings/suggest.h"
#include "cli/client/actions.h"
#include "cli/client/terminal.h"
#include "cli/startup_report.h"
#include "config/problems.h"

namespace lorafleet::cli::client {
namespace {

using enum config::Command;

// The first words of commands that have two.
constexpr auto kFamilies =
    std::to_array<std::string_view>({"adapter", "api-key", "batch", "quarantine", "training"});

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
    {kRollback, rollback,
     "  lorafleet adapter rollback NAME                                    returns to the version that was active before\n",
     "It ends any canary. A second rollback goes further back."},
    {kCompare, compare,
     "  lorafleet adapter compare  NAME... [--data FILE]                   gives each one's loss and replies\n",
     "The base is compared too, and NAME may be NAME@VERSION. Each line of FILE has \"messages\" that end with the\n"
     "assistant's, or a \"prompt\" and a \"completion\", or a \"text\". The loss is that of the last message, the\n"
     "completion or the text, in nats a token. Replies are greedy."},
    {kNote, note,
     "  lorafleet adapter note     NAME@VERSION [TEXT] [--label KEY=VALUE] sets a version's note and labels\n",
     "An empty TEXT removes the note."},
    {kLog, show_log,
     "  lorafleet adapter log      [NAME]                                  lists who changed what, newest first\n",
     "It needs an admin's or an operator's key, if the server has keys."},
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
    {kDownload, download,
     "  lorafleet adapter download NAME[@VERSION] DIR                      fetches a version's files\n",
     "DIR must be new or empty. A trained adapter is a PEFT folder."},
    {kTrain, train,
     "  lorafleet train NAME FILE   trains the next version of NAME on a server's workers\n",
     "Each line of FILE has \"messages\", or a \"prompt\" and a \"completion\", or a \"text\". It learns the assistant's\n"
     "messages, the completion or the text. Ctrl-C leaves the job running. The exit status is 1 if it does not succeed."},
    {kTrainingList, list_trainings,
     "  lorafleet training list               lists the jobs of `lorafleet train`, newest first\n",
     "Jobs that have ended are listed too."},
    {kTrainingShow, show_training,
     "  lorafleet training show   ID [--wait]  gives a job's state\n",
     "With --wait, the exit status is 1 if it does not succeed."},
    {kTrainingCancel, cancel_training,
     "  lorafleet training cancel ID          stops a job\n",
     "It then makes no version."},
    {kBackup, backup,
     "  lorafleet backup FILE   saves a running server's adapters, jobs and usage as a tar\n",
     "FILE appears, or is replaced, only once it is whole and on the disk. What is damaged is left out, and named."},
    {kRestore, restore,
     "  lorafleet restore FILE [--replace]   puts a backup into a running server\n",
     "It restores all of the backup or nothing. Names that are not in it stay."},
    {kChat, chat,
     "  lorafleet chat PROMPT [--model NAME]            prints the answer as it comes\n"
     "  lorafleet chat PROMPT --adapters sql:0.7,terse  asks a stack\n"
     "  lorafleet chat [PROMPT] < FILE                  sends the input, after PROMPT\n"
     "  lorafleet chat                                  holds a conversation\n",
     "In a conversation, /help lists commands, Ctrl-C stops an answer and Ctrl-D leaves."},
    {kStatus, status,
     "  lorafleet status   lists the replicas, with their requests and their pools\n",
     "It needs an operator's key, if the server has keys. The exit status is 3 if no replica is ready."},
    {kDrain, drain,
     "  lorafleet drain REPLICA          moves its requests to other replicas, and gives it no more\n"
     "  lorafleet drain REPLICA --undo   puts it back to work\n",
     "It returns once the replica has no request, and its worker may then be stopped. `lorafleet status` lists the ids."},
    {kQuarantineList, list_quarantine,
     "  lorafleet quarantine list             lists the requests and adapters that are barred for crashing workers\n",
     "It needs an operator's key, if the server has keys."},
    {kQuarantineLift, lift_quarantine,
     "  lorafleet quarantine lift [ADAPTER]   ends those of one adapter, or all\n",
     "With --tenant, it ends only that tenant's. Lines of jobs that waited then go on."},
    {kNewKey, new_key,
     "  lorafleet api-key new --api-keys FILE --tenant NAME [--role admin]   makes a tenant's key\n"
     "  lorafleet api-key new --api-keys FILE --role operator\n",
     "It prints the key, once: the file gets only its hash. Gateways that read the file take it within a second."},
    {kUsage, usage,
     "  lorafleet usage [ADAPTER] [--start TIME] [--end TIME]   counts requests and tokens by tenant and adapter\n",
     "TIME is 2026-01-31, 2026-01-31T12:00:00Z or Unix seconds. An operator sees all tenants."},
    {kBatchSubmit, submit_job,
     "  lorafleet batch submit  FILE                  starts a job, and prints its id\n",
     "The job belongs to the server, and goes on without this command."},
    {kBatchRun, run_job,
     "  lorafleet batch run     FILE [--output FILE]  starts a job, waits for it, and gives its results\n",
     "Ctrl-C leaves the job running. The exit status is 5 if some lines failed, and 1 if the job did not complete."},
    {kBatchList, list_jobs,
     "  lorafleet batch list                          lists jobs, newest first\n",
     "Jobs that have ended are listed too."},
    {kBatchShow, show_job,
     "  lorafleet batch show    ID [--wait]           gives a job's state\n",
     "With --wait, the exit status is 5 if some lines failed, and 1 if the job did not complete."},
    {kBatchCancel, cancel_jobs,
     "  lorafleet batch cancel  ID...                 stops jobs\n",
     "The results that a job has so far are kept."},
    {kBatchResults, job_results,
     "  lorafleet batch results ID [--output FILE]    gives the results of a job that has ended\n",
     "The exit status is 5 if some lines failed, and 1 if the job did not complete."},
});
// clang-format on

constexpr std::string_view kPathNote =
    "MODEL is a folder or a Hugging Face id. PATH is either, or a tar, zip or .nemo file.\n";

constexpr std::string_view kLinesNote =
    "A job's FILE has a request on each line:\n"
    R"(  {"custom_id": "1", "body": {"model": "pirate", "messages": [{"role": "user", "content": "Hi"}]}})"
    "\nor only its body. The line's number is then its custom_id:\n"
    R"(  {"messages": [{"role": "user", "content": "Hi"}]})"
    "\n";

bool is_family(std::string_view word) { return std::ranges::count(kFamilies, word) != 0; }

std::string_view note_on(std::string_view usage) {
  if (usage.find("PATH") != std::string_view::npos) return kPathNote;
  return usage.starts_with("  lorafleet batch submit") || usage.starts_with("  lorafleet batch run")
             ? kLinesNote
             : "";
}

std::string family_help(std::string_view family) {
  std::string text;
  for (const Entry& entry : kEntries) {
    if (command_name(entry.command).starts_with(family)) text += entry.usage;
  }
  return fmt::format("Usage:\n{}\n{}`lorafleet {} COMMAND --help` lists a command's flags.\n", text,
                     note_on(text), family);
}

std::string help_of(const Entry& entry) {
  return fmt::format(
      "Usage:\n{}\n{}\n{}\n{}\nDefaults are in parentheses. A flag such as --json is also the variable "
      "LORAFLEET_JSON.\n",
      entry.usage, entry.about, note_on(entry.usage), describe_options(entry.command));
}

bool is_help(const std::string& argument) { return argument == "--help" || argument == "-h"; }

// Takes the command's one or two words from the front.
const Entry& take_entry(std::vector<std::string>& arguments) {
  const std::string first = arguments.front();
  const int words = is_family(first) ? 2 : 1;
  const std::string name = words == 1 ? arguments[0] : arguments[0] + " " + arguments[1];
  arguments.erase(arguments.begin(), arguments.begin() + words);
  std::vector<std::string_view> names;
  for (const Entry& entry : kEntries) {
    if (names.emplace_back(command_name(entry.command)) == name) return entry;
  }
  const std::string typed = name.substr(0, name.find('='));
  throw InputError(fmt::format("unknown command '{}'{}; see `lorafleet {} --help`", typed,
                               did_you_mean(typed, names), first));
}

Exit dispatch(std::vector<std::string>& arguments, const config::Environment& environment) {
  if (is_family(arguments.front()) && (arguments.size() == 1 || is_help(arguments[1]))) {
    fmt::print(arguments.size() == 1 ? stderr : stdout, "{}", family_help(arguments.front()));
    return arguments.size() == 1 ? Exit::kBadUsage : Exit::kDone;
  }
  const Entry& entry = take_entry(arguments);
  if (std::ranges::any_of(arguments, is_help)) {
    print_output("{}", help_of(entry));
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

std::vector<std::string_view> command_words() {
  std::vector<std::string_view> words;
  for (const Entry& entry : kEntries) {
    const std::string_view name = command_name(entry.command);
    words.push_back(name.substr(0, name.find(' ')));
  }
  return words;
}

bool is_command(std::string_view first_argument) {
  return std::ranges::count(command_words(), first_argument) > 0;
}

int run(std::vector<std::string> arguments, const config::Environment& environment) {
  log_to_standard_error();
  try {
    const Exit exit = dispatch(arguments, environment);
    write_output("");
    return static_cast<int>(exit);
  } catch (const sdk::Error& error) {
    return static_cast<int>(report(error));
  } catch (const config::SettingsError& error) {
    for (const std::string& problem : error.problems()) print_error(one_line(problem));
    return static_cast<int>(Exit::kBadUsage);
  } catch (const std::exception& error) {
    print_error(one_line(error.what()));
    return static_cast<int>(Exit::kBadUsage);
  }
}

}  // namespace lorafleet::cli::client
