// Words for an adapter's properties.
#include "cli/client/adapters/verdict.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>

namespace lorafleet::cli::client {

std::string_view name_of(Verdict::Kind kind) {
  constexpr std::array kNames = {"ok", "added", "unchanged", "refused"};
  return kNames.at(static_cast<size_t>(kind));
}

std::string ranks_of(const sdk::AdapterVersion& version) {
  return fmt::format("{}", fmt::join(version.ranks, ","));
}

std::string targets_of(const sdk::AdapterVersion& version) {
  return fmt::format("{}", fmt::join(version.targets, ","));
}

std::vector<std::string> notes_on(const sdk::AdapterVersion& version) {
  std::vector<std::string> notes;
  if (!version.error.empty()) notes.push_back("not served: " + version.error);
  for (const std::string& warning : version.warnings) notes.push_back("warning: " + warning);
  if (!version.runs_alone.empty())
    notes.push_back("note: it cannot be scaled or combined with other adapters: " + version.runs_alone);
  return notes;
}

}  // namespace lorafleet::cli::client
