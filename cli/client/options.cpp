// The settings of these commands.
#include "cli/client/options.h"

#include <fmt/format.h>

#include <charconv>

#include "config/adapters.h"
#include "config/error.h"
#include "config/load.h"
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

// In the spellings that a worker takes.
std::optional<model::DType> parse_dtype(const std::string& text) {
  config::Settings settings;
  find_setting(config::make_table(settings), "dtype")->binding.set(text);
  switch (settings.worker.dtype) {
    case config::DTypeChoice::kFloat32:
      return model::DType::kFloat32;
    case config::DTypeChoice::kBfloat16:
      return model::DType::kBfloat16;
    case config::DTypeChoice::kFloat16:
      return model::DType::kFloat16;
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

config::Table make_table(Options& options) {
  config::Table table;
  const auto add = [&](const std::vector<config::Command>& commands, config::Table settings) {
    for (config::Setting& setting : settings) {
      setting.group = {"Client", commands};
      table.push_back(std::move(setting));
    }
  };
  add({kCheck, kAdd}, {{"all", text(options.all, "DIR"), "Every adapter's folder and archive below DIR"}});
  add({kAdd},
      {{"stage", toggle(options.stage), "Leave the active version as it is"},
       {"skip-unchanged", toggle(options.skip_unchanged), "Make no version if the newest has the same files"},
       {"prefix", text(options.prefix, "TEXT"), "Goes before each name, such as team/"},
       {"jobs", count(options.jobs, 1, 32), "Uploads at once"}});
  add({kActivate},
      {{"canary", parsed(options.canary, ValueKind::kNumber, "SHARE", "", parse_share),
        "Such as 0.1 or 10%; with no VERSION, the canary's new share"},
       {"no-canary", toggle(options.no_canary), "End the canary"},
       {"disable", toggle(options.disable), "Refuse requests for all its versions, and keep them"},
       {"enable", toggle(options.enable), "Serve it again"}});
  add({kMerge}, {{"output", text(options.output, "DIR"), "A new or empty folder for the checkpoint"},
                 {"dtype", parsed(options.dtype, ValueKind::kText, "TYPE", "auto", parse_dtype),
                  "float32, bfloat16 or float16; auto keeps MODEL's"}});
  add({kUnmerge, kMerge}, {{"replica", text(options.replica, "ID"), "As GET /v1/cluster lists it"}});
  add({kRestore}, {{"replace", toggle(options.replace), "Overwrite names that differ from the backup's"}});
  add({kMerge, kCheck},
      {{"revision", text(options.revision, "REVISION"), "The branch, tag or commit of MODEL"},
       {"max-extra-vocab", count(options.max_extra_vocab, 0, 1 << 16),
        "Tokens that an adapter may add to the base's"}});
  add({kMerge, kAdd, kCheck},
      {{"qkv-layout",
        parsed(options.qkv_layout, ValueKind::kText, "LAYOUT", options.qkv_layout, config::parse_qkv_layout),
        "A NeMo adapter's row order: grouped or concatenated"},
       {"max-adapter-bytes", size(options.max_adapter_bytes), "The largest adapter"}});
  sdk::Server& server = options.server;
  add({kList, kActivate, kRemove, kMerge, kUnmerge, kBackup, kRestore, kAdd},
      {{"url", parsed(server.url, ValueKind::kText, "URL", server.url, config::parse_url), "The server"},
       {"api-key", parsed(server.api_key, ValueKind::kText, "KEY", "", config::trim),
        "Sent as a bearer token"},
       {"timeout-s", count(server.timeout_s, 1, 86400), "A call fails after this much silence"}});
  add({options.command}, {{"json", toggle(options.json), "Print the result as JSON"},
                          {"config",
                           {ValueKind::kText, "FILE", "", [](const std::string&) {}},
                           "A TOML file of settings; a server's will do"}});
  return table;
}

}  // namespace

void Options::require(bool holds, std::string_view what) const {
  if (!holds)
    throw InputError(
        fmt::format("`lorafleet {0}` takes {1}; see `lorafleet {0} --help`", command_name(command), what));
}

Options read_options(config::Command command, const std::vector<std::string>& arguments,
                     const config::Environment& environment) {
  Options options{.command = command};
  config::Table table = make_table(options);
  // The roles' keys in a file are then known, and passed over.
  config::Settings unused;
  std::ranges::move(config::make_table(unused), std::back_inserter(table));
  options.operands = config::apply_settings(table, command, arguments, environment);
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
