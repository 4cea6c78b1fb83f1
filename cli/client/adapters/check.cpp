// `lorafleet adapter check`: a server's verdict, with no server.
#include <fmt/format.h>

#include <algorithm>

#include "adapter/summary.h"
#include "cli/client/actions.h"
#include "cli/client/adapters/base.h"
#include "cli/client/adapters/source.h"
#include "cli/client/json.h"
#include "cli/client/terminal.h"

namespace lorafleet::cli::client {
namespace {

using enum Verdict::Kind;

sdk::AdapterVersion examine(Base& base, const model::ImportedAdapter& imported) {
  const model::MappedAdapter mapped(imported);
  const auto [adapter, text] = base.check(mapped.files());
  model::AdapterSummary summary = model::summarize(base.spec(), adapter);
  sdk::AdapterVersion found{.digest = model::digest_of(mapped.files()),
                            .ranks = std::move(summary.ranks),
                            .targets = std::move(summary.targets),
                            .vocab_size = adapter.vocab,
                            .own_tokenizer = !text.digest.empty(),
                            .runs_alone = adapter.runs_alone,
                            .warnings = adapter.warnings};
  for (const model::AdapterFile& file : mapped.files()) found.bytes += file.bytes.size();
  return found;
}

Verdict judge(Base& base, const Source& source, const model::ImportedAdapter& imported) {
  try {
    return {
        .kind = kOk, .name = source.name_of(imported), .path = source.path, .found = examine(base, imported)};
  } catch (const InputError& error) {
    return {kRefused, source.name_of(imported), source.path, error.what()};
  }
}

std::vector<Verdict> judge_all(Base& base, const std::vector<Source>& sources, const Options& options) {
  Scratch scratch;
  ProgressLine progress("Checking");
  std::vector<Verdict> verdicts;
  for (size_t done = 0; const Source& source : sources) {
    // A download draws its own line.
    if (!options.all.empty()) progress.show_count(done++, sources.size());
    try {
      const OpenSource opened(source.path, options, scratch);
      for (const auto& imported : opened.adapters()) verdicts.push_back(judge(base, source, imported));
    } catch (const InputError& error) {
      verdicts.push_back({kRefused, source.name, source.path, error.what()});
    }
  }
  return verdicts;
}

void print_verdicts(const std::vector<Verdict>& verdicts, size_t refused) {
  std::vector<Row> rows = {{{"ADAPTER", "VERDICT", "RANKS", "SIZE", "TARGETS"}}};
  for (const auto& [kind, name, path, reason, found] : verdicts) {
    const bool is_ok = kind == kOk;
    rows.push_back({{name, std::string(name_of(kind)), ranks_of(found),
                     is_ok ? format_bytes(found.bytes) : "", targets_of(found)},
                    is_ok ? notes_on(found) : std::vector{reason}});
  }
  print_table(rows);
  if (verdicts.size() > 1) print_output("\n{} ok, {} refused\n", verdicts.size() - refused, refused);
}

}  // namespace

Exit check(const Options& options) {
  const std::vector<std::string>& operands = options.operands;
  options.require(operands.size() >= (options.all.empty() ? 2 : 1), "a MODEL, and then PATH... or --all DIR");
  Base base(operands.front(), options);
  std::vector<Source> sources = options.all.empty() ? std::vector<Source>() : sources_below(options.all);
  for (const std::string& path : std::span(operands).subspan(1)) sources.push_back({path, path});

  const std::vector<Verdict> verdicts = judge_all(base, sources, options);
  const size_t refused = std::ranges::count(verdicts, kRefused, &Verdict::kind);
  if (options.json) {
    print_output("{}\n", json_verdicts(verdicts));
  } else {
    print_verdicts(verdicts, refused);
  }
  return refused == 0 ? Exit::kDone : Exit::kRefused;
}

}  // namespace lorafleet::cli::client
