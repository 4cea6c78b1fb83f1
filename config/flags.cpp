// Reads settings from the command line, and writes --help. The only file that includes CLI11.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>

#include "base/error.h"
#include "base/strings/suggest.h"
#include "config/sources.h"

namespace lorafleet::config {
namespace {

constexpr const char* kModelArgument = "MODEL";
constexpr size_t kHelpColumn = 34;

CLI::Option* add_flag(CLI::App& app, const Setting& setting, std::string_view name, const std::string& help) {
  const std::string flag = fmt::format("--{}", name);
  CLI::Option* option = nullptr;
  if (setting.binding.kind == ValueKind::kSwitch) {
    option = app.add_flag(flag)->description(help);
  } else {
    option = app.add_option(flag, CLI::callback_t{}, help)
                 ->type_name("value")
                 ->option_text(setting.binding.placeholder);
  }
  return option->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
      ->group(std::string(setting.group.title));
}

void add_flags(CLI::App& app, const Table& table, Command command) {
  app.name(fmt::format("lorafleet {}", command_name(command)));
  if (!takes_operands(command))
    app.add_option(kModelArgument, CLI::callback_t{}, "A folder or a Hugging Face id");
  for (const Setting& setting : table) {
    if (!setting.group.includes(command)) continue;
    const std::string& fallback = setting.binding.default_text;
    add_flag(app, setting, setting.name,
             fallback.empty() ? std::string(setting.help) : fmt::format("{} ({})", setting.help, fallback));
    if (setting.alias.empty()) continue;
    CLI::Option* alias =
        add_flag(app, setting, setting.alias, fmt::format("vLLM's form of --{}", setting.name));
    // vLLM's lists run on to the next flag.
    if (setting.binding.kind == ValueKind::kList) {
      alias->expected(1, -1)->allow_extra_args()->option_text(setting.binding.placeholder + "...");
    }
  }
}

void normalize(std::string& argument) {
  if (!argument.starts_with("--")) return;
  const size_t equals = std::min(argument.find('='), argument.size());
  // CLI11 would take the next argument for the missing value.
  if (equals + 1 == argument.size()) throw InputError(fmt::format("{} has no value", argument));
  std::replace(argument.begin(), argument.begin() + static_cast<ptrdiff_t>(equals), '_', '-');
}

// Spells vLLM's --NAME and --no-NAME as the setting's own flag, so that the last of them all counts.
void respell_switch(const Table& table, Command command, std::string& argument) {
  for (const Setting& setting : table) {
    if (setting.vllm_switch.empty() || !setting.group.includes(command)) continue;
    const std::string flag = fmt::format("--{}", setting.vllm_switch);
    if (argument == flag) argument += "=on";
    if (argument == fmt::format("--no-{}", setting.vllm_switch)) argument = flag + "=off";
    if (argument.starts_with(flag + "=")) argument.replace(2, setting.vllm_switch.size(), setting.name);
  }
}

std::string suggestion_for(const Table& table, Command command, std::string_view typed) {
  std::vector<std::string_view> names;
  for (const Setting& setting : table) {
    if (setting.group.includes(command))
      names.insert(names.end(), {setting.name, setting.alias, setting.vllm_switch});
  }
  // vLLM takes the start of a flag for the flag.
  const auto longer = std::ranges::find_if(
      names, [&](std::string_view name) { return typed.size() > 3 && name.starts_with(typed); });
  const std::string close = did_you_mean(typed, names, "--");
  return close.empty() && longer != names.end() ? fmt::format(" (did you mean --{}?)", *longer) : close;
}

// Never shows an unknown flag's value, which may be a secret.
std::string objection_to(const Table& table, Command command, const std::string& argument) {
  const std::string_view here = command_name(command);
  if (!argument.starts_with('-'))
    return fmt::format("unexpected argument '{}': `lorafleet {}` takes one MODEL", argument, here);
  const std::string flag = argument.substr(0, argument.find('='));
  const std::string name = flag.substr(std::min(flag.find_first_not_of('-'), flag.size()));
  const Setting* setting = flag.starts_with("--") ? find_setting(table, name) : nullptr;
  if (setting == nullptr)
    return fmt::format("unknown flag {}{}; see `lorafleet {} --help`", flag,
                       suggestion_for(table, command, name), here);
  return fmt::format("{} is a flag of `lorafleet {}`, not of `lorafleet {}`", flag,
                     command_name(setting->group.commands.back()), here);
}

}  // namespace

Source read_flags(const Table& table, Command command, std::vector<std::string> arguments,
                  Problems& problems) {
  CLI::App app;
  app.set_help_flag();
  app.allow_extras();
  add_flags(app, table, command);
  Source source;
  const auto add_operand = [&](const std::string& text) { source[kOperands].push_back({text}); };
  std::vector<std::string> after_dashes;
  if (const auto dashes = std::ranges::find(arguments, "--");
      takes_operands(command) && dashes != arguments.end()) {
    after_dashes.assign(dashes + 1, arguments.end());
    arguments.erase(dashes, arguments.end());
  }
  for (std::string& argument : arguments) {
    normalize(argument);
    respell_switch(table, command, argument);
  }
  std::ranges::reverse(arguments);  // CLI11 reads from the back.
  try {
    app.parse(arguments);
  } catch (const CLI::ParseError& error) {
    throw InputError(error.what());
  }
  bool follows_unknown_flag = false;
  for (const std::string& argument : app.remaining()) {
    if (takes_operands(command) && !argument.starts_with('-')) {
      add_operand(argument);
    } else if (argument != "--" && (argument.starts_with('-') || !follows_unknown_flag)) {
      problems.add(objection_to(table, command, argument));
      follows_unknown_flag = argument.starts_with('-');
    }
  }
  std::ranges::for_each(after_dashes, add_operand);

  for (const CLI::Option* option : app.get_options()) {
    const bool is_model = option->get_lnames().empty();
    const std::string name = is_model ? "model" : option->get_lnames().front();
    const std::string origin = is_model ? kModelArgument : "--" + name;
    for (const std::string& text : option->results())
      source[find_setting(table, name)->name].push_back({text, origin});
  }
  return source;
}

std::string describe_flags(const Table& table, Command command) {
  CLI::App app;
  add_flags(app, table, command);
  app.get_formatter()->column_width(kHelpColumn);
  app.footer(
      "Defaults are in parentheses. A flag such as --log-level is also the variable LORAFLEET_LOG_LEVEL and "
      "the key\n"
      "log-level in --config's file. A flag wins over a variable, and a variable over the file.");
  return app.help();
}

}  // namespace lorafleet::config
