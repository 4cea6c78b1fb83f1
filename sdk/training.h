// Fine-tuning jobs. docs/training.md describes each field.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace lorafleet::sdk {

// What is not set has the server's default.
struct TrainingOptions {
  std::string from;  // An adapter to go on from; empty for the base.
  std::filesystem::path validation_file;
  std::optional<int> rank;
  std::optional<double> alpha;
  std::vector<std::string> targets;
  std::optional<int> epochs;
  std::optional<int> batch_size;
  std::optional<double> learning_rate;
  std::optional<int> seed;
  bool activate = true;
};

struct TrainingStep {
  int64_t step = 0;
  double loss = 0;
  std::optional<double> validation_loss;  // At the end of an epoch.
};

struct Training {
  std::string id;
  std::string status;  // "queued" or "running", until it has ended.
  std::string name;
  std::string version;  // NAME@VERSION: its result, or the last checkpoint of one that failed.
  std::string error;
  std::string training_file_id;
  std::string validation_file_id;
  int64_t created_s = 0;
  int64_t step = 0;
  int64_t total_steps = 0;
  int64_t trained_tokens = 0;
  std::string json;  // As the server sent it.

  bool has_ended() const { return status == "succeeded" || status == "failed" || status == "cancelled"; }
};

}  // namespace lorafleet::sdk
