// `lorafleet adapter list`, `activate`, `rollback` and `remove`: a server's names and their versions.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <limits>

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
