// The JSON of calls and replies.
#pragma once

#include <string_view>

#include "sdk/client.h"
#include "sdk/training.h"

namespace lorafleet::sdk {

template <class Item>
struct Page {
  std::vector<Item> items;
  bool has_more = false;
};

struct UsagePage {
  std::vector<UsageRow> rows;
  std::string next;  // Empty after the last.
};

// Each gives nothing for a body of another shape.
std::optional<Adapter> read_adapter(std::string_view body);
std::optional<std::vector<Adapter>> read_adapters(std::string_view body);
std::optional<std::vector<LoggedChange>> read_changes(std::string_view body);
std::optional<Restored> read_restored(std::string_view body);
std::optional<bool> read_deleted(std::string_view body);
std::optional<std::string> read_error_message(std::string_view body);
std::optional<Cluster> read_cluster(std::string_view body);
std::optional<Drain> read_drain(std::string_view body);
std::optional<UsagePage> read_usage_page(std::string_view body);
std::optional<File> read_file_entry(std::string_view body);
std::optional<Page<File>> read_files(std::string_view body);
std::optional<Job> read_job(std::string_view body);
std::optional<Page<Job>> read_jobs(std::string_view body);

std::optional<Training> read_training(std::string_view body);
std::optional<Page<Training>> read_trainings(std::string_view body);
std::optional<Page<TrainingStep>> read_training_steps(std::string_view body);
std::optional<std::vector<std::string>> read_file_names(std::string_view body);

// The route that a job's lines are written for.
std::string endpoint_in(const std::filesystem::path& lines);

std::string write_drain(const std::string& replica, bool undo);
std::string write_lift(const std::string& adapter);
std::string write_job(const std::string& file_id, const JobOptions& options);
// `job` has the name and the ids of the files.
std::string write_training(const std::string& model, const Training& job, const TrainingOptions& options);
std::string write_change(const AdapterChange& change);
std::string write_merge(const std::string& replica, const std::optional<std::string>& stack);

}  // namespace lorafleet::sdk
