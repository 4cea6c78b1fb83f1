// The settings of these commands.
#include "cli/client/options.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <climits>
#include <cmath>
#include <ranges>

#include "base/error.h"
#include "config/adapters.h"
#include "config/load.h"
#include "config/stack.h"
#include "config/values.h"

namespace lorafleet::cli::client {
namespace {

using config::Binding;
using config::ValueKind;
using enum config::Command;

double parse_share(std::string_view text) {
  const bool is_percent = text.ends_with('%');
  const std::string_view digits = text.substr(0, text.size() - (is_percent ? 1 : 0));
  double share = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), share);
  if (is_percent) share /= 100;
  if (error == std::errc{} && end == digits.end() && share >= 0 && share <= 1) return share;
  throw InputError(fmt::format("'{}' is not a share from 0 to 1, or from 0% to 100%", text));
}

// Its range is for the server to check.
template <class Number>
Number parse_number(std::string_view text) {
  Number number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error == std::errc{} && end == text.end() && std::isfinite(number)) return number;
  throw InputError(fmt::format("'{}' is not a {}number", text, std::is_integral_v<Number> ? "whole " : ""));
}

// In the spellings that a worker takes.
std::optional<DType> parse_dtype(const std::string& text) {
  config::Settings settings;
  find_setting(config::make_table(settings), "dtype")->binding.set(text);
  switch (settings.worker.dtype) {
    case config::DTypeChoice::kFloat32:
      return DType::kFloat32;
    case config::DTypeChoice::kBfloat16:
      return DType::kBfloat16;
    case config::DTypeChoice::kFloat16:
      return DType::kFloat16;
    default:
      return std::nullopt;
  }
}

template <class Field, class Parse>
Binding parsed(Field& field, ValueKind kind, std::string placeholder, std::string fallback,
               const Parse& parse) {
  return {kind, std::move(placeholder), std::move(fallback),
          [&field, parse](const std::string& value) { field = parse(value); }};
}

Binding text(std::string& field, std::string placeholder) {
  return parsed(field, ValueKind::kText, std::move(placeholder), field, std::identity());
}

Binding toggle(bool& field) { return parsed(field, ValueKind::kSwitch, "", "", config::parse_switch); }

Binding count(int& field, int min, int max) {
  return parsed(field, ValueKind::kNumber, "N", std::to_string(field),
                [=](std::string_view value) { return config::parse_integer(value, min, max); });
}

Binding size(uint64_t& field) {
  return parsed(field, ValueKind::kNumber, "SIZE", config::format_size(field),
                [](std::string_view value) { return config::parse_size(value, 1); });
}

template <class Number>
Binding number(std::optional<Number>& field) {
  return parsed(field, ValueKind::kNumber, std::is_integral_v<Number> ? "N" : "X", "", parse_number<Number>);
}

config::Table chat_settings(Options& options) {
  sdk::Request& request = options.request;
  const auto add_adapters = [&request](const std::string& value) {
    std::ranges::move(parse_adapters(value), std::back_inserter(request.adapters));
  };
  return {
      {"model", text(request.model, "NAME"), "An adapter, or NAME@VERSION; the base by default"},
      {"adapters", {ValueKind::kList, "STACK", "", add_adapters}, "A stack: NAME[:STRENGTH],..."},
      {"system", text(options.system, "TEXT"), "The system prompt"},
      {"max-tokens", number(request.max_tokens), "The longest answer"},
      {"temperature", number(request.temperature), "0 takes the likeliest token"},
      {"top-p", number(request.top_p), "Draws from tokens with this much probability together"},
      {"seed", number(request.seed), "Repeats the draws"},
      {"schema", text(options.schema_file, "FILE"), "A JSON schema that the answer must match"},
      {"extra", text(request.extra_json, "JSON"), R"(Other fields of the request, such as {"top_k": 5})"},
      {"interactive", toggle(options.interactive), "Hold a conversation, even with a PROMPT or piped lines"},
  };
}

Binding pairs(std::map<std::string, std::string>& field) {
  return {ValueKind::kList, "KEY=VALUE", "", [&field](const std::string& pair) {
            const size_t equals = pair.find('=');
            if (equals == std::string::npos) throw InputError(fmt::format("'{}' is not KEY=VALUE", pair));
            field[pair.substr(0, equals)] = pair.substr(equals + 1);
          }};
}

config::Table compare_settings(Options& options) {
  const auto add_prompt = [&options](const std::string& prompt) { options.prompts.push_back(prompt); };
  return {
      {"data", text(options.data_file, "FILE"), "JSON lines of examples, for the loss and the samples"},
      {"prompt", {ValueKind::kList, "TEXT", "", add_prompt}, "A question to sample; repeatable"},
      {"samples", count(options.samples, 0, 1000), "Examples whose replies are shown"},
      {"max-tokens", number(options.request.max_tokens), "The longest reply (100)"},
  };
}

config::Table job_settings(Options& options) {
  sdk::JobOptions& job = options.job;
  return {
      {"model", text(options.request.model, "NAME"), "Runs every line, in place of the model that it names"},
      {"endpoint", text(job.endpoint, "ROUTE"), "Of every line; the first line tells it by default"},
      {"window", text(job.completion_window, "TIME"), "The job expires after it, such as 90m or 7d"},
      {"metadata", pairs(job.metadata), "A note to keep with the job; repeatable"},
  };
}

config::Table training_settings(Options& options) {
  sdk::TrainingOptions& training = options.training;
  const auto add_targets = [&training](const std::string& list) {
    for (const auto part : std::views::split(list, ','))
      training.targets.emplace_back(config::trim(std::string_view(part.begin(), part.end())));
  };
  return {
      {"validation", parsed(training.validation_file, ValueKind::kText, "FILE", "", std::identity()),
       "Examples whose loss is shown after each epoch"},
      {"from", text(training.from, "ADAPTER"), "Go on from this version, with its rank, alpha and targets"},
      {"rank", number(training.rank), "The LoRA's rank (16)"},
      {"alpha", number(training.alpha), "Its scale is alpha over rank (32)"},
      {"targets",
       {ValueKind::kList, "LIST", "attention,mlp", add_targets},
       "attention, mlp, head, or names such as q_proj"},
      {"epochs", number(training.epochs), "Passes over the examples (3)"},
      {"batch-size", number(training.batch_size), "Examples for each update (4)"},
      {"learning-rate", number(training.learning_rate), "The highest rate (0.0004)"},
      {"seed", number(training.seed), "Repeats the first weights and the order of the examples"},
      {"output", text(options.output, "DIR"), "A new or empty folder for a copy of the result"},
      {"detach", toggle(options.detach), "Print the job's id, and do not wait"},
  };
}

// `model` and `adapter` mean other things to a server, whose variables and file may be at hand. So a command
// takes its own from flags alone.
std::vector<std::string> apply_with_own_model(const config::Table& table, Options& options,
                                              std::vector<std::string> arguments,
                                              const config::Environment& environment) {
  bool names_model = false;
  for (std::string& argument : arguments) {
    if (argument == "--") break;
    const std::string flag = argument.substr(0, argument.find('='));
    names_model |= flag == "--model";
    if (flag == "--adapter" && options.command == kChat) argument.insert(flag.size(), "s");
  }
  std::vector<std::string> operands = config::apply_settings(table, options.command, arguments, environment);
  if (!names_model) options.request.model.clear();
  return operands;
}

config::Table make_table(Options& options) {
  config::Table table;
  const auto add = [&](const std::vector<config::Command>& commands, config::Table settings) {
    for (config::Setting& setting : settings) {
      setting.group = {"Client", commands};
      table.push_back(std::move(setting));
    }
  };
  add({kCheck, kAdd}, {{"all", text(options.all, "DIR"), "Every adapter's folder and archive below DIR"}});
  add({kTrain, kAdd}, {{"stage", toggle(options.stage), "Leave the active version as it is"}});
  add({kTrain}, training_settings(options));
  add({kAdd},
      {{"skip-unchanged", toggle(options.skip_unchanged), "Make no version if the newest has the same files"},
       {"prefix", text(options.prefix, "TEXT"), "Goes before each name, such as team/"},
       {"keep",
        parsed(options.keep, ValueKind::kNumber, "N", "",
               [](std::string_view value) { return config::parse_integer(value, 1, INT_MAX); }),
        "Delete older versions until so many are left"}});
  add({kCompare, kAdd}, {{"jobs", count(options.jobs, 1, 32), "Calls at once"}});
  add({kAdd}, {{"note", parsed(options.note, ValueKind::kText, "TEXT", "", std::identity()),
                "Kept with the version"}});
  add({kNote, kAdd},
      {{"label", pairs(options.labels), "Kept with the version; repeatable. KEY= removes one"}});
  add({kLog, kList},
      {{"all-tenants", toggle(options.all_tenants), "Every tenant's adapters, for an operator"}});
  add({kActivate},
      {{"canary", parsed(options.canary, ValueKind::kNumber, "SHARE", "", parse_share),
        "Such as 0.1 or 10%; with no VERSION, the canary's new share"},
       {"no-canary", toggle(options.no_canary), "End the canary"},
       {"disable", toggle(options.disable), "Refuse requests for all its versions, and keep them"},
       {"enable", toggle(options.enable), "Serve it again"}});
  add({kMerge}, {{"output", text(options.output, "DIR"), "A new or empty folder for the checkpoint"}});
  add({kBatchResults, kBatchRun},
      {{"output", text(options.output, "FILE"), "For the results; standard output by default"}});
  add({kMerge}, {{"dtype", parsed(options.dtype, ValueKind::kText, "TYPE", "auto", parse_dtype),
                  "float32, bfloat16 or float16; auto keeps MODEL's"}});
  add({kUnmerge, kMerge}, {{"replica", text(options.replica, "ID"), "As `lorafleet status` lists it"}});
  add({kRestore}, {{"replace", toggle(options.replace), "Overwrite names that differ from the backup's"}});
  add({kMerge, kCheck},
      {{"revision", text(options.revision, "REVISION"), "The branch, tag or commit of MODEL"},
       {"max-extra-vocab", count(options.max_extra_vocab, 0, 1 << 16),
        "Tokens that an adapter may add to the base's"}});
  add({kMerge, kAdd, kCheck},
      {{"qkv-layout",
        parsed(options.qkv_layout, ValueKind::kText, "LAYOUT", options.qkv_layout, config::parse_qkv_layout),
        "A NeMo adapter's row order: grouped or concatenated"},
       {"ignore-unknown-keys", toggle(options.ignore_unknown_keys),
        "Accept config keys that lorafleet does not know"},
       {"max-adapter-bytes", size(options.max_adapter_bytes), "The largest adapter"}});
  add({kChat}, chat_settings(options));
  add({kCompare}, compare_settings(options));
  add({kNewKey}, {{"api-keys", text(options.keys_file, "FILE"), "The keys file, which is made if need be"},
                  {"role", text(options.role, "ROLE"), "user, admin or operator"},
                  {"name", text(options.holder, "TEXT"), "Its holder, as the log of changes shows it"}});
  add({kDrain}, {{"undo", toggle(options.undo), "Put the replica back to work"}});
  add({kUsage}, {{"start", text(options.period.start, "TIME"), "The first hour to count"},
                 {"end", text(options.period.end, "TIME"), "The first hour to leave out"},
                 {"hourly", toggle(options.hourly), "A row for each hour"},
                 {"by-version", toggle(options.period.by_version), "A row for each version"}});
  add({kBatchResults, kBatchRun},
      {{"errors", text(options.errors, "FILE"), "For the lines that failed; - is standard output"}});
  add({kBatchRun, kBatchSubmit}, job_settings(options));
  add({kTrainingShow, kBatchShow, kBatchResults},
      {{"wait", toggle(options.wait), "Wait until the job has ended"}});
  add({kTrainingList, kLog, kBatchList},
      {{"limit", count(options.limit, 1, INT_MAX), "The most rows to list"}});
  sdk::Server& server = options.server;
  add({kList,      kActivate,     kRollback,     kCompare,       kNote,           kLog,
       kRemove,    kAdd,          kUsage,        kBatchSubmit,   kBatchRun,       kBatchList,
       kBatchShow, kBatchCancel,  kBatchResults, kChat,          kQuarantineLift, kDownload,
       kTrain,     kTrainingList, kTrainingShow, kTrainingCancel},
      {{"tenant", text(server.tenant, "NAME"), "The tenant that an operator's key acts for"}});
  add({kNewKey}, {{"tenant", text(server.tenant, "NAME"), "Whose key it is; an operator's has none"}});
  add({options.command == kCheck || options.command == kNewKey ? kAdd : options.command},
      {{"url", parsed(server.url, ValueKind::kText, "URL", server.url, config::parse_url), "The server"},
       {"api-key", parsed(server.api_key, ValueKind::kText, "KEY", "", config::trim),
        "Sent as a bearer token"},
       {"timeout-s", count(server.timeout_s, 1, 86400), "A call fails after this much silence"}});
  add({options.command}, {{"json", toggle(options.json), "Print the result as JSON"},
                          {"config",
                           {ValueKind::kText, "FILE", "", [](const std::string&) {}},
                           "A TOML file of settings; a server's will do"}});
  // A name finds its first row, which must be this command's if it has one.
  std::ranges::stable_partition(
      table, [&](const config::Setting& setting) { return setting.group.includes(options.command); });
  return table;
}

}  // namespace

void Options::require(bool holds, std::string_view what) const {
  if (!holds)
    throw InputError(
        fmt::format("`lorafleet {0}` takes {1}; see `lorafleet {0} --help`", command_name(command), what));
}

std::vector<sdk::StackItem> parse_adapters(std::string_view text) {
  std::vector<sdk::StackItem> stack;
  for (const auto& [name, strength] : config::parse_stack(text)) stack.push_back({name, strength});
  return stack;
}

Options read_options(config::Command command, const std::vector<std::string>& arguments,
                     const config::Environment& environment) {
  Options options{.command = command};
  config::Table table = make_table(options);
  // The roles' keys in a file are then known, and passed over.
  config::Settings unused;
  std::ranges::move(config::make_table(unused), std::back_inserter(table));
  options.operands = apply_with_own_model(table, options, arguments, environment);
  return options;
}

std::string describe_options(config::Command command) {
  Options defaults{.command = command};
  std::string text;
  for (const config::Setting& setting : make_table(defaults)) {
    if (!setting.group.includes(command)) continue;
    const std::string& fallback = setting.binding.default_text;
    text += fmt::format("  {:<27}{}{}\n", fmt::format("--{} {}", setting.name, setting.binding.placeholder),
                        setting.help, fallback.empty() ? "" : " (" + fallback + ")");
  }
  return text;
}

}  // namespace lorafleet::cli::client
