// Finds the server's models, warms it up, measures it, and reports.
#include "cli/bench/command.h"

#include <fmt/format.h>

#include <cerrno>
#include <cstring>
#include <fstream>

#include "base/error.h"
#include "cli/bench/driver.h"
#include "cli/bench/report.h"

namespace lorafleet::cli::bench {
namespace {

void write_file(const std::string& path, const std::string& text, std::ios::openmode mode) {
  std::ofstream file(path, mode);
  if (!(file << text << std::flush)) {
    throw InputError(fmt::format("--json: cannot write {}: {}", path, std::strerror(errno)));
  }
}

bool check_success(const Summary& summary, std::string_view what) {
  if (summary.failed == 0) return true;
  fmt::print(stderr, "{} of {} {} failed:\n{}", summary.failed, summary.failed + summary.succeeded, what,
             format_failures(summary));
  return false;
}

}  // namespace

bool run(const Options& options) {
  const bool writes_file = !options.json.empty() && options.json != "-";
  const Target target(options);
  // A bad path shows before the run, and an earlier run's figures last until there are new ones.
  if (writes_file) write_file(options.json, "", std::ios::app);

  const auto adapters = static_cast<int>(target.adapters().size());
  http::StreamClient client({options.url + "/v1/completions", options.api_key, options.timeout_s});
  const Run warmup = drive(client, target, draw_warmup(options, adapters), "Warming up");
  if (!check_success(summarize(warmup), "warm-up requests")) return false;
  const Summary summary = summarize(drive(client, target, draw_workload(options, adapters), "Measuring"));

  fmt::print("{}", (options.json == "-" ? format_json : format_table)(options, target, summary));
  std::fflush(stdout);
  fmt::print(stderr, "{}", format_warnings(summary));
  if (writes_file) write_file(options.json, format_json(options, target, summary), std::ios::trunc);
  return check_success(summary, "requests");
}

}  // namespace lorafleet::cli::bench
