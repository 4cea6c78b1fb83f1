// `lorafleet adapter list`, `activate`, `rollback`, `note`, `log` and `remove`: a server's names and their
// versions.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <limits>
#include <ranges>

#include "base/error.h"
#include "cli/client/actions.h"
#include "cli/client/json.h"
#include "cli/client/terminal.h"
#include "cli/startup_report.h"
#include "config/values.h"

namespace lorafleet::cli::client {
namespace {

constexpr size_t kShownDigits = 12;

std::string share_of(const sdk::Adapter& adapter) { return fmt::format("{:g}%", 100 * adapter.canary_share); }

std::string describe(const sdk::Adapter& adapter) {
  std::string line = one_line(adapter.name) + (adapter.disabled ? " is disabled; once enabled, it" : "");
  line += adapter.active_version ? fmt::format(" runs version {}", *adapter.active_version)
                                 : " has no active version";
  if (adapter.canary_version)
    line += fmt::format(", and version {} for {} of requests", *adapter.canary_version, share_of(adapter));
  return line;
}

std::string state_of(const sdk::Adapter& adapter) {
  if (adapter.disabled) return "disabled";
  if (!adapter.active_version) return "staged";
  return adapter.shown.error.empty() ? "serving" : "broken";
}

std::string state_of(const sdk::Adapter& adapter, const sdk::AdapterVersion& version) {
  if (adapter.active_version == version.version) return "active";
  if (adapter.canary_version == version.version) return "canary " + share_of(adapter);
  return version.served ? "kept" : "staged";
}

std::string resident_of(const sdk::AdapterVersion& version) {
  return fmt::format("{}", fmt::join(version.resident, ","));
}

void print_adapters(const std::vector<sdk::Adapter>& adapters) {
  std::vector<Row> rows = {
      {{"NAME", "STATE", "ACTIVE", "CANARY", "VERSIONS", "RANKS", "SIZE", "RESIDENT", "TARGETS"}}};
  for (const sdk::Adapter& adapter : adapters) {
    const sdk::AdapterVersion& shown = adapter.shown;
    rows.push_back(
        {{adapter.name, state_of(adapter),
          adapter.active_version ? std::to_string(*adapter.active_version) : "",
          adapter.canary_version ? fmt::format("{} at {}", *adapter.canary_version, share_of(adapter)) : "",
          std::to_string(adapter.versions.size()), ranks_of(shown), format_bytes(shown.bytes),
          resident_of(shown), targets_of(shown)}});
    if (!shown.error.empty()) rows.back().notes.push_back(shown.error);
  }
  if (std::ranges::any_of(adapters, [](const sdk::Adapter& adapter) { return !adapter.tenant.empty(); })) {
    for (size_t i = 0; i < rows.size(); ++i) {
      const std::string owner = i == 0 ? "TENANT" : adapters[i - 1].tenant;
      rows[i].cells.insert(rows[i].cells.begin() + 1, owner.empty() ? "(shared)" : owner);
    }
  }
  print_table(rows);
}

void print_versions(const sdk::Adapter& adapter, const std::vector<sdk::AdapterVersion>& versions) {
  std::vector<Row> rows = {
      {{"VERSION", "STATE", "ADDED (UTC)", "DIGEST", "RANKS", "SIZE", "RESIDENT", "SOURCE", "TARGETS"}}};
  for (const sdk::AdapterVersion& version : versions) {
    rows.push_back(
        {{std::to_string(version.version), state_of(adapter, version), format_time(version.created_s),
          version.digest.substr(0, kShownDigits), ranks_of(version), format_bytes(version.bytes),
          resident_of(version), version.source, targets_of(version)},
         notes_on(version)});
    std::vector<std::string>& notes = rows.back().notes;
    for (const auto& [key, value] : std::views::reverse(version.labels))
      notes.insert(notes.begin(), fmt::format("{}={}", key, value));
    if (!version.note.empty()) notes.insert(notes.begin(), version.note);
  }
  print_output("{}\n\n", describe(adapter));
  print_table(rows);
}

void list_all(const Options& options) {
  sdk::Client client(options.server);
  const std::vector<sdk::Adapter> adapters =
      options.all_tenants ? client.adapters_of_all_tenants() : client.adapters();
  if (options.json) {
    print_output("{{\"adapters\":{}}}\n", json_objects(adapters));
  } else {
    print_adapters(adapters);
  }
}

struct VersionId {
  std::string name;
  std::optional<int> version;
};

VersionId parse_id(const std::string& id) {
  const size_t at = id.find('@');
  if (at == std::string::npos) return {id};
  try {
    return {id.substr(0, at), config::parse_integer(id.substr(at + 1), 1, std::numeric_limits<int>::max())};
  } catch (const InputError&) {
    throw InputError(fmt::format("'{}' is not NAME@VERSION: a version is a number from 1", id));
  }
}

sdk::AdapterChange change_of(const Options& options, std::optional<int> version) {
  options.require(version || options.canary || options.no_canary || options.disable || options.enable,
                  "NAME@VERSION, or a flag that says what to change");
  options.require(!options.canary || !options.no_canary, "--canary or --no-canary, not both");
  options.require(!options.disable || !options.enable, "--disable or --enable, not both");
  // These would read as acting on that version, and would activate it.
  options.require(!version || !(options.disable || options.no_canary),
                  "no VERSION with --disable or --no-canary");
  sdk::AdapterChange change{.canary_share = options.canary, .end_canary = options.no_canary};
  (options.canary ? change.canary_version : change.active_version) = version;
  if (options.disable || options.enable) change.disabled = options.disable;
  return change;
}

}  // namespace

Exit list(const Options& options) {
  options.require(options.operands.size() <= 1, "at most one NAME");
  if (options.operands.empty()) {
    list_all(options);
    return Exit::kDone;
  }
  const std::string& id = options.operands.front();
  const bool names_version = parse_id(id).version.has_value();
  const sdk::Adapter adapter = sdk::Client(options.server).adapter(id);
  if (options.json) {
    print_output("{}\n", adapter.json);
  } else {
    print_versions(adapter, names_version ? std::vector{adapter.shown} : adapter.versions);
  }
  return Exit::kDone;
}

Exit activate(const Options& options) {
  const std::vector<std::string>& operands = options.operands;
  options.require(operands.size() == 1 || operands.size() == 2, "one NAME@VERSION");
  const auto [name, version] = parse_id(fmt::format("{}", fmt::join(operands, "@")));
  const sdk::Adapter adapter = sdk::Client(options.server).change_adapter(name, change_of(options, version));
  print_output("{}\n", options.json ? adapter.json : describe(adapter));
  return Exit::kDone;
}

Exit rollback(const Options& options) {
  options.require(options.operands.size() == 1 && !parse_id(options.operands.front()).version,
                  "one NAME, without a version");
  const std::string& name = options.operands.front();
  sdk::Client client(options.server);
  const sdk::Adapter before = client.adapter(name);
  if (!before.active_version || !before.shown.replaced) {
    print_error(
        fmt::format("{0} has no version to roll back to; `lorafleet adapter list {0}` shows its versions",
                    one_line(name)));
    return Exit::kRefused;
  }
  const sdk::Adapter adapter =
      client.change_adapter(name, {.active_version = before.shown.replaced, .end_canary = true});
  print_output("{}\n", options.json ? adapter.json : describe(adapter));
  return Exit::kDone;
}

Exit note(const Options& options) {
  const std::vector<std::string>& operands = options.operands;
  options.require((operands.size() == 2 || (operands.size() == 1 && !options.labels.empty())) &&
                      parse_id(operands[0]).version,
                  "NAME@VERSION, and then one TEXT or a --label");
  const sdk::Adapter adapter =
      sdk::Client(options.server)
          .change_adapter(operands[0],
                          {.note = operands.size() == 2 ? std::optional(operands[1]) : std::nullopt,
                           .labels = options.labels});
  if (options.json) {
    print_output("{}\n", adapter.json);
  } else {
    print_versions(adapter, {adapter.shown});
  }
  return Exit::kDone;
}

Exit show_log(const Options& options) {
  options.require(options.operands.size() <= 1, "at most one NAME");
  const std::vector<sdk::LoggedChange> changes =
      sdk::Client(options.server)
          .changes({options.operands.empty() ? "" : options.operands[0], options.all_tenants, options.limit});
  if (options.json) {
    print_output("{{\"changes\":{}}}\n", json_objects(changes));
    return Exit::kDone;
  }
  std::vector<Row> rows = {{{"TIME (UTC)", "ADAPTER", "BY", "CHANGE"}}};
  for (const sdk::LoggedChange& change : changes) {
    const std::string owner = options.all_tenants && !change.tenant.empty() ? change.tenant + ":" : "";
    rows.push_back({{format_time(change.created_s), owner + change.adapter, change.by, change.change}});
  }
  print_table(rows);
  return Exit::kDone;
}

Exit remove(const Options& options) {
  const std::vector<std::string>& operands = options.operands;
  options.require(!operands.empty(), "NAME or NAME@VERSION");
  // `activate NAME 2` means a version, and here it would delete the whole name.
  const bool may_be_version = operands.size() == 2 && operands[0].find('@') == std::string::npos &&
                              operands[1].find_first_not_of("0123456789") == std::string::npos;
  options.require(!may_be_version, "a version as NAME@VERSION, and a NAME that is a number on its own");
  sdk::Client client(options.server);
  std::vector<std::string> removed;
  for (const std::string& id : operands) {
    try {
      client.remove_adapter(id);
      removed.push_back(id);
      if (!options.json) print_output("{} is removed\n", one_line(id));
    } catch (const sdk::Error& error) {
      if (error.kind() != sdk::Error::Kind::kRefused) throw;
      print_error(one_line(error.what()));
    }
  }
  if (options.json) print_output("{{\"removed\":{}}}\n", json_list(removed));
  return removed.size() == operands.size() ? Exit::kDone : Exit::kRefused;
}

}  // namespace lorafleet::cli::client
