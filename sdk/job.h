// Batch jobs and their files. docs/jobs.md describes each field.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace lorafleet::sdk {

struct File {
  std::string id;
  std::string filename;
  std::string purpose;  // "batch" for an input, "batch_output" for results and errors.
  uint64_t bytes = 0;
  int64_t created_s = 0;  // Unix time.
  std::string json;       // As the server sent it.
};

struct JobOptions {
  // The route of every line. If it is empty, submit_job tells it from the first line, and create_job takes
  // /v1/chat/completions.
  std::string endpoint;
  std::string completion_window = "24h";
  std::map<std::string, std::string> metadata;
};

struct Job {
  std::string id;
  std::string status;  // Such as "validating", "in_progress" or "cancelling", until it has ended.
  std::string endpoint;
  std::string input_file_id;
  std::string output_file_id;  // Each is empty until the job ends, and if it would have no line.
  std::string error_file_id;
  int64_t created_s = 0;
  int64_t total = 0;  // Lines.
  int64_t completed = 0;
  int64_t failed = 0;
  std::vector<std::string> errors;  // Why the job as a whole has failed.
  std::map<std::string, std::string> metadata;
  std::string json;  // As the server sent it.

  bool has_ended() const {
    return status == "completed" || status == "failed" || status == "cancelled" || status == "expired";
  }
};

}  // namespace lorafleet::sdk
