// `lorafleet chat`: one answer, or a conversation.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <fstream>
#include <iostream>
#include <iterator>

#include "base/error.h"
#include "base/strings/utf8.h"
#include "cli/client/actions.h"
#include "cli/client/terminal.h"
#include "cli/startup_report.h"
#include "config/values.h"

namespace lorafleet::cli::client {
namespace {

constexpr std::string_view kCommands =
    R"(/model [NAME]      talk to that adapter, or to the base
/adapters STACK    talk to a stack: NAME[:STRENGTH],...
/models            list what there is
/system [TEXT]     set the system prompt
/clear             forget the conversation
/exit              leave, as Ctrl-D does
A line that ends in \ goes on in the next, and // starts a message with a slash.
)";

// While it lives, Ctrl-C is noted and does not end the process.
class Interrupts {
 public:
  struct Seen : std::exception {};

  Interrupts() : previous_(std::signal(SIGINT, [](int) { seen_ = 1; })) {}
  ~Interrupts() {
    std::signal(SIGINT, previous_);
    seen_ = 0;
  }
  Interrupts(const Interrupts&) = delete;
  Interrupts& operator=(const Interrupts&) = delete;

  static void throw_if_seen() {
    if (seen_ != 0) throw Seen{};
  }

 private:
  static inline volatile std::sig_atomic_t seen_ = 0;
  void (*previous_)(int);
};

std::string read_all(std::istream& stream) {
  return std::string(as_text(std::string(std::istreambuf_iterator<char>(stream), {}), "the input"));
}

std::string read_schema(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file)
    throw InputError(fmt::format("cannot read {}: {}", path, std::generic_category().message(errno)));
  std::string schema = std::filesystem::is_directory(path) ? "" : read_all(file);
  if (schema.empty()) throw InputError(fmt::format("{} holds no schema", path));
  return schema;
}

// A socket, as a service or ssh leaves there, may never end.
bool input_is_redirected() {
  struct stat input{};
  return fstat(STDIN_FILENO, &input) == 0 && (S_ISFIFO(input.st_mode) || S_ISREG(input.st_mode));
}

class Conversation {
 public:
  explicit Conversation(const Options& options)
      : options_(options), client_(options.server), request_(options.request), system_(options.system) {
    if (!options.schema_file.empty()) request_.json_schema = read_schema(options.schema_file);
  }

  // A turn that fails is forgotten, and one that Ctrl-C stops is kept as far as it came.
  void ask(const std::string& question) {
    std::vector<sdk::Message> messages = history_;
    if (!system_.empty()) messages.insert(messages.begin(), {"system", system_});
    messages.push_back({"user", question});
    std::string answer;
    try {
      const sdk::Sink on_text = [&](std::string_view text) {
        answer += text;
        write_output(text);
      };
      const sdk::Reply reply = client_.chat(messages, request_, options_.json ? nullptr : on_text,
                                            [](uint64_t, uint64_t) { Interrupts::throw_if_seen(); });
      answer = reply.text;
      write_output(options_.json ? reply.json + "\n" : answer.ends_with('\n') ? "" : "\n");
      if (reply.finish_reason == "length" && !options_.json)
        fmt::print(stderr, "lorafleet: warning: the answer was cut at {}\n",
                   counted(reply.completion_tokens, "token"));
    } catch (const Interrupts::Seen&) {
      write_output("\n");
      if (answer.empty()) return;
    } catch (const sdk::Error&) {
      if (!answer.empty()) write_output("\n");
      throw;
    }
    history_.push_back(messages.back());
    history_.push_back({"assistant", answer});
  }

  // On a terminal a failed turn is reported, and the conversation goes on.
  void hold(const std::string& opening) {
    if (on_terminal_) {
      const std::string base = client_.models().at(0);
      fmt::print(stderr, "{} at {}. /help lists commands, and Ctrl-D leaves.\n", one_line(base),
                 options_.server.url);
    }
    std::optional<std::string> line = opening;
    for (; line && *line != "/exit" && *line != "/quit"; line = read_turn()) {
      try {
        take_turn(*line);
      } catch (const std::runtime_error& error) {
        if (!on_terminal_) throw;
        print_error(one_line(error.what()));
      }
    }
  }

 private:
  std::string partner() const {
    std::string names = request_.model;
    for (const sdk::StackItem& item : request_.adapters) names += (names.empty() ? "" : "+") + item.name;
    return one_line(names);
  }

  std::optional<std::string> read_turn() const {
    std::string turn;
    if (on_terminal_) fmt::print(stderr, "\n{}> ", partner());
    for (std::string line; std::getline(std::cin, line);) {
      if (line.ends_with('\r')) line.pop_back();
      turn += line;
      if (!line.ends_with('\\')) return std::string(config::trim(turn));
      turn.back() = '\n';
      if (on_terminal_) fmt::print(stderr, "... ");
    }
    if (on_terminal_) fmt::print(stderr, "\n");
    return turn.empty() ? std::nullopt : std::optional(turn);
  }

  void take_turn(const std::string& line) {
    if (line.starts_with('/') && !line.starts_with("//")) {
      const std::string command = line.substr(0, line.find(' '));
      obey(command, std::string(config::trim(std::string_view(line).substr(command.size()))));
    } else if (!line.empty()) {
      const Interrupts interrupts;
      ask(line.substr(line.starts_with('/') ? 1 : 0));
    }
  }

  void obey(const std::string& command, const std::string& argument) {
    if (command == "/model") {
      request_.model = argument;
      request_.adapters.clear();
    } else if (command == "/adapters") {
      request_.adapters = parse_adapters(argument);
      request_.model.clear();
    } else if (command == "/models") {
      for (const std::string& name : client_.models()) fmt::print(stderr, "{}\n", one_line(name));
    } else if (command == "/system") {
      system_ = argument;
    } else if (command == "/clear") {
      history_.clear();
    } else if (command == "/help") {
      fmt::print(stderr, "{}", kCommands);
    } else {
      throw InputError(fmt::format("there is no command {}; see /help", command));
    }
  }

  const Options& options_;
  const bool on_terminal_ = isatty(STDIN_FILENO) == 1;
  sdk::Client client_;
  sdk::Request request_;
  std::string system_;
  std::vector<sdk::Message> history_;
};

}  // namespace

Exit chat(const Options& options) {
  std::string prompt = fmt::format("{}", fmt::join(options.operands, " "));
  Conversation conversation(options);
  if (options.interactive || (options.operands.empty() && isatty(STDIN_FILENO) == 1)) {
    conversation.hold(prompt);
    return Exit::kDone;
  }
  if (options.operands.empty() || input_is_redirected()) {
    std::string input = read_all(std::cin);
    input.erase(input.find_last_not_of("\r\n") + 1);
    prompt += (prompt.empty() || input.empty() ? "" : "\n\n") + input;
  }
  options.require(!config::trim(prompt).empty(), "a PROMPT, as an argument or as its input");
  conversation.ask(prompt);
  return Exit::kDone;
}

}  // namespace lorafleet::cli::client
