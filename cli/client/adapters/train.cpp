// `lorafleet train`, `training ...` and `adapter download`.
#include <fmt/format.h>

#include <chrono>

#include "base/error.h"
#include "base/progress.h"
#include "cli/client/actions.h"
#include "cli/client/json.h"
#include "cli/client/terminal.h"

namespace lorafleet::cli::client {
namespace {

constexpr int kLossLines = 10;  // Beside those that have a validation loss.

void require_empty_folder(const std::filesystem::path& folder) {
  if (exists(folder) && !(is_directory(folder) && is_empty(folder)))
    throw InputError(fmt::format("{} is in the way; give a new or empty folder", folder.string()));
}

// Shows the mean loss since the line before, as one step's loss is noisy.
class TrainingDisplay {
 public:
  TrainingDisplay(sdk::Client& client, const sdk::Training& first)
      : client_(client), first_step_(first.step) {}

  void show(const sdk::Training& job) {
    // The newest step may yet get its validation loss.
    for (const sdk::TrainingStep& step : steps_since(job)) {
      loss_ = step.loss;
      if (step.step == job.step && !job.has_ended()) break;
      if (step.step <= job.step) add(step, job.total_steps);
    }
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_;
    const auto rate = static_cast<double>(job.step - first_step_) / elapsed.count();
    bar_.show_count(
        job.step, job.total_steps,
        rate > 0 ? fmt::format(", loss {:.3f}, {}", loss_, time_left(rate, job.total_steps - job.step)) : "");
  }

 private:
  std::vector<sdk::TrainingStep> steps_since(const sdk::Training& job) try {
    return client_.training_steps(job.id, shown_);
  } catch (const sdk::Error& error) {
    if (error.kind() != sdk::Error::Kind::kUnavailable) throw;
    return {};
  }

  void add(const sdk::TrainingStep& step, int64_t total) {
    sum_ += step.loss;
    ++summed_;
    shown_ = step.step;
    if (!step.validation_loss && step.step * kLossLines / total == (step.step - 1) * kLossLines / total)
      return;
    bar_.clear();
    fmt::print(stderr, "step {} of {}: loss {:.3f}{}\n", step.step, total, std::exchange(sum_, 0) / summed_,
               step.validation_loss ? fmt::format(", validation loss {:.3f}", *step.validation_loss) : "");
    summed_ = 0;
  }

  sdk::Client& client_;
  ProgressLine bar_{"Training"};
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  int64_t first_step_;
  int64_t shown_ = 0;
  double loss_ = 0;
  double sum_ = 0;
  int summed_ = 0;
};

sdk::Training follow_training(sdk::Client& client, const sdk::Training& first) {
  TrainingDisplay display(client, first);
  return client.wait_for_training(first, [&](const sdk::Training& job) { display.show(job); });
}

Exit report_end(const sdk::Training& job, const Options& options) {
  const bool succeeded = job.status == "succeeded";
  if (options.json || succeeded) print_output("{}\n", options.json ? job.json : one_line(job.version));
  if (succeeded) return Exit::kDone;
  print_error(
      one_line(fmt::format("{} {}{}{}", job.id, job.status == "failed" ? "failed: " : "was cancelled",
                           job.error, job.version.empty() ? "" : "; its last checkpoint is " + job.version)));
  return Exit::kRefused;
}

void print_trainings(const std::vector<sdk::Training>& jobs) {
  std::vector<Row> rows = {{{"ID", "STATUS", "CREATED (UTC)", "ADAPTER", "STEPS", "TOKENS"}}};
  for (const sdk::Training& job : jobs) {
    rows.push_back(
        {{job.id, job.status, format_time(job.created_s), job.version.empty() ? job.name : job.version,
          fmt::format("{}/{}", job.step, job.total_steps), std::to_string(job.trained_tokens)}});
    if (!job.error.empty()) rows.back().notes = {job.error};
  }
  print_table(rows);
}

Exit print_training(const sdk::Training& job, const Options& options) {
  options.json ? print_output("{}\n", job.json) : print_trainings({job});
  return Exit::kDone;
}

}  // namespace

Exit train(const Options& options) {
  options.require(options.operands.size() == 2, "a NAME and a FILE");
  options.require(!options.detach || options.output.empty(), "--detach or --output, not both");
  if (!options.output.empty()) require_empty_folder(options.output);
  sdk::TrainingOptions settings = options.training;
  settings.activate = !options.stage;
  sdk::Client client(options.server);
  sdk::Training job =
      client.train(options.operands[0], options.operands[1], settings, ProgressLine("Uploading").bytes());
  if (options.detach) {
    print_output("{}\n", options.json ? job.json : one_line(job.id));
    return Exit::kDone;
  }
  fmt::print(stderr, "{0} has started; if this stops, go on with `lorafleet training show {0} --wait`\n",
             one_line(job.id));
  job = follow_training(client, job);
  const Exit exit = report_end(job, options);
  if (exit == Exit::kDone && !options.output.empty())
    client.download_adapter(job.version, options.output, ProgressLine("Downloading").bytes());
  return exit;
}

Exit list_trainings(const Options& options) {
  options.require(options.operands.empty(), "no argument");
  const std::vector<sdk::Training> jobs = sdk::Client(options.server).trainings(options.limit);
  options.json ? print_output("{{\"jobs\":{}}}\n", json_objects(jobs)) : print_trainings(jobs);
  return Exit::kDone;
}

Exit show_training(const Options& options) {
  options.require(options.operands.size() == 1, "one ID");
  sdk::Client client(options.server);
  const sdk::Training job = client.training(options.operands.front());
  return options.wait ? report_end(follow_training(client, job), options) : print_training(job, options);
}

Exit cancel_training(const Options& options) {
  options.require(options.operands.size() == 1, "one ID");
  return print_training(sdk::Client(options.server).cancel_training(options.operands.front()), options);
}

Exit download(const Options& options) {
  options.require(options.operands.size() == 2 && !options.operands[1].empty(), "a NAME and a DIR");
  const std::string& folder = options.operands[1];
  require_empty_folder(folder);
  const uint64_t bytes =
      sdk::Client(options.server)
          .download_adapter(options.operands[0], folder, ProgressLine("Downloading").bytes());
  options.json ? print_output("{{\"folder\":{},\"bytes\":{}}}\n", json_text(folder), bytes)
               : print_output("{} holds {}: {}\n", one_line(folder), one_line(options.operands[0]),
                              format_bytes(bytes));
  return Exit::kDone;
}

}  // namespace lorafleet::cli::client
