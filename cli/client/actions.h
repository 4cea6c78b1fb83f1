// One function a command. Each prints its result, and throws InputError or sdk::Error if there is none.
#pragma once

#include "cli/client/options.h"

namespace lorafleet::cli::client {

enum class Exit {
  kDone = 0,
  kRefused = 1,      // An adapter, a change to the catalog, a request, or a job as a whole.
  kBadUsage = 2,     // The arguments, MODEL, or a file that cannot be written.
  kUnavailable = 3,  // The server; trying again may help.
  kDenied = 4,       // The key.
  kLinesFailed = 5,  // A job has completed, but some of its lines have not.
};

Exit check(const Options& options);
Exit add(const Options& options);
Exit list(const Options& options);
Exit activate(const Options& options);
Exit rollback(const Options& options);
Exit compare(const Options& options);
Exit note(const Options& options);
Exit show_log(const Options& options);
Exit remove(const Options& options);
Exit merge(const Options& options);
Exit unmerge(const Options& options);
Exit backup(const Options& options);
Exit restore(const Options& options);
Exit chat(const Options& options);
Exit status(const Options& options);
Exit drain(const Options& options);
Exit list_quarantine(const Options& options);
Exit lift_quarantine(const Options& options);
Exit new_key(const Options& options);
Exit usage(const Options& options);
Exit train(const Options& options);
Exit list_trainings(const Options& options);
Exit show_training(const Options& options);
Exit cancel_training(const Options& options);
Exit download(const Options& options);

Exit submit_job(const Options& options);
Exit run_job(const Options& options);
Exit list_jobs(const Options& options);
Exit show_job(const Options& options);
Exit cancel_jobs(const Options& options);
Exit job_results(const Options& options);

}  // namespace lorafleet::cli::client
