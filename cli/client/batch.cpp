// `lorafleet batch ...`: starts jobs, follows them, and fetches their results.
#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>

#include "base/error.h"
#include "cli/client/actions.h"
#include "cli/client/json.h"
#include "cli/client/lines.h"
#include "cli/client/scratch.h"
#include "cli/client/terminal.h"
#include "cli/startup_report.h"

namespace lorafleet::cli::client {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kStandardOutput = "-";

const std::string& only_operand(const Options& options, std::string_view what) {
  options.require(options.operands.size() == 1 && !options.operands.front().empty(), what);
  return options.operands.front();
}

bool is_file_name(const std::string& target) { return !target.empty() && target != kStandardOutput; }

bool name_one_file(const std::string& first, const std::string& second) {
  return is_file_name(first) && is_file_name(second) &&
         fs::weakly_canonical(fs::absolute(first)) == fs::weakly_canonical(fs::absolute(second));
}

// A mistake here should not show only after hours of waiting.
void check_targets(const Options& options) {
  options.require(!name_one_file(options.output, options.errors), "two files for --output and --errors");
  for (const std::string& target : {options.output, options.errors}) {
    if (!is_file_name(target)) continue;
    if (fs::exists(target) && !fs::is_regular_file(target))
      throw InputError(fmt::format("cannot write {}: it is not a regular file", target));
    if (access(fs::absolute(target).parent_path().c_str(), W_OK) != 0)
      throw InputError(fmt::format("cannot write {}: {}", target, std::generic_category().message(errno)));
  }
}

std::string summary_of(const sdk::Job& job) {
  return one_line(fmt::format("{} {}: {} of {} done, {} failed", job.id, job.status, job.completed,
                              counted(job.total, "line"), job.failed));
}

// Says why, unless all is well.
Exit verdict_on(const sdk::Job& job) {
  for (const std::string& error : job.errors) print_error(one_line(error));
  if (job.status != "completed") return Exit::kRefused;
  return job.failed == 0 ? Exit::kDone : Exit::kLinesFailed;
}

sdk::Job follow(sdk::Client& client, const sdk::Job& first) {
  const auto start = std::chrono::steady_clock::now();
  ProgressLine line("Running");
  return client.wait_for_job(first, [&](const sdk::Job& job) {
    const int64_t ended = job.completed + job.failed;
    const int64_t seen = ended - first.completed - first.failed;
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    std::string note = job.failed == 0 ? "" : fmt::format(", {} failed", job.failed);
    if (seen > 0) note += ", " + time_left(static_cast<double>(seen) / elapsed.count(), job.total - ended);
    line.show_count(ended, job.total, note);
  });
}

void fetch(sdk::Client& client, const std::string& file_id, const std::string& target) {
  if (is_file_name(target)) {
    client.download_file(file_id, target, ProgressLine("Downloading").bytes());
  } else if (!file_id.empty()) {
    client.read_file(file_id, write_output);
  }
}

Exit deliver(sdk::Client& client, const sdk::Job& job, const Options& options) {
  // One that failed as a whole has no results, and must not empty the files of an earlier run.
  if (job.status != "failed") {
    fetch(client, job.output_file_id, options.output);
    if (!options.errors.empty()) fetch(client, job.error_file_id, options.errors);
  }
  if (options.json && is_file_name(options.output) && options.errors != kStandardOutput)
    print_output("{}\n", job.json);
  fmt::print(stderr, "{}\n", summary_of(job));
  if (options.errors.empty() && !job.error_file_id.empty())
    fmt::print(stderr, "`lorafleet batch results {} --errors FILE` gives the causes\n", one_line(job.id));
  return verdict_on(job);
}

sdk::Job submit(sdk::Client& client, const Options& options) {
  fs::path file = only_operand(options, "one FILE");
  std::optional<Scratch> scratch;
  if (needs_rewriting(file, options.request.model)) {
    const fs::path copy = scratch.emplace().new_folder() / file.filename();
    write_job_input(std::exchange(file, copy), options.request.model, copy);
  }
  return client.submit_job(file, options.job, ProgressLine("Uploading").bytes());
}

void print_jobs(const std::vector<sdk::Job>& jobs) {
  std::vector<Row> rows = {{{"ID", "STATUS", "CREATED (UTC)", "LINES", "DONE", "FAILED", "METADATA"}}};
  for (const sdk::Job& job : jobs) {
    std::string metadata;
    for (const auto& [key, value] : job.metadata)
      metadata += fmt::format("{}{}={}", metadata.empty() ? "" : ",", key, value);
    rows.push_back({{job.id, job.status, format_time(job.created_s), std::to_string(job.total),
                     std::to_string(job.completed), std::to_string(job.failed), metadata},
                    job.errors});
  }
  print_table(rows);
}

}  // namespace

Exit submit_job(const Options& options) {
  sdk::Client client(options.server);
  const sdk::Job job = submit(client, options);
  print_output("{}\n", options.json ? job.json : one_line(job.id));
  return job.status == "failed" ? verdict_on(job) : Exit::kDone;
}

Exit run_job(const Options& options) {
  const std::string& file = only_operand(options, "one FILE");
  options.require(!name_one_file(file, options.output) && !name_one_file(file, options.errors),
                  "another file than FILE for what it writes");
  check_targets(options);
  sdk::Client client(options.server);
  const sdk::Job job = submit(client, options);
  if (!job.has_ended()) {
    fmt::print(stderr, "{0} has started; if this stops, go on with `lorafleet batch results {0} --wait`\n",
               one_line(job.id));
  }
  return deliver(client, follow(client, job), options);
}

Exit list_jobs(const Options& options) {
  options.require(options.operands.empty(), "no argument");
  const std::vector<sdk::Job> jobs = sdk::Client(options.server).jobs(options.limit);
  if (options.json) {
    print_output("{{\"batches\":{}}}\n", json_objects(jobs));
  } else {
    print_jobs(jobs);
  }
  return Exit::kDone;
}

Exit show_job(const Options& options) {
  sdk::Client client(options.server);
  sdk::Job job = client.job(only_operand(options, "one ID"));
  if (options.wait) job = follow(client, job);
  if (options.json) {
    print_output("{}\n", job.json);
  } else {
    print_jobs({job});
  }
  return options.wait ? verdict_on(job) : Exit::kDone;
}

Exit cancel_jobs(const Options& options) {
  options.require(!options.operands.empty(), "the ID of a job");
  sdk::Client client(options.server);
  std::vector<sdk::Job> jobs;
  for (const std::string& id : options.operands) {
    try {
      jobs.push_back(client.cancel_job(id));
      if (!options.json) print_output("{}\n", summary_of(jobs.back()));
    } catch (const sdk::Error& error) {
      if (error.kind() != sdk::Error::Kind::kRefused) throw;
      print_error(one_line(error.what()));
    }
  }
  if (options.json) print_output("{{\"batches\":{}}}\n", json_objects(jobs));
  return jobs.size() == options.operands.size() ? Exit::kDone : Exit::kRefused;
}

Exit job_results(const Options& options) {
  const std::string& id = only_operand(options, "one ID");
  check_targets(options);
  sdk::Client client(options.server);
  const sdk::Job job = client.job(id);
  if (job.has_ended() || options.wait) return deliver(client, follow(client, job), options);
  print_error(summary_of(job) + "; --wait waits for its end");
  return Exit::kUnavailable;
}

}  // namespace lorafleet::cli::client
