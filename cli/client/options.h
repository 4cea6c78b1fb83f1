// What one of these commands is asked to do, from its flags, variables and file.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/tensor.h"
#include "config/sources.h"
#include "sdk/client.h"

namespace lorafleet::cli::client {

struct Options {
  config::Command command = config::Command::kList;
  std::vector<std::string> operands;
  sdk::Server server;
  bool json = false;

  // Reading adapters. The defaults are a server's.
  std::string revision = config::RoleSettings().revision;
  int max_extra_vocab = config::RoleSettings().max_extra_vocab;
  uint64_t max_adapter_bytes = config::SchedulerSettings().max_adapter_bytes;
  std::string qkv_layout = "grouped";
  bool ignore_unknown_keys = false;
  std::string all;

  // add
  bool stage = false;
  bool skip_unchanged = false;
  std::string prefix;
  int jobs = 4;
  std::optional<int> keep;

  // add and note
  std::optional<std::string> note;
  std::map<std::string, std::string> labels;

  // compare, which has a `request` too
  std::string data_file;
  std::vector<std::string> prompts;
  int samples = 3;

  // api-key new
  std::string keys_file;
  std::string role = "user";
  std::string holder;

  // activate
  std::optional<double> canary;
  bool no_canary = false;
  bool disable = false;
  bool enable = false;

  // merge and unmerge
  std::string output;
  std::optional<DType> dtype;
  std::string replica;

  bool all_tenants = false;  // list and log
  bool replace = false;      // restore
  bool undo = false;         // drain

  // chat
  sdk::Request request;
  std::string system;
  std::string schema_file;
  bool interactive = false;

  // usage
  sdk::UsageQuery period;
  bool hourly = false;

  // batch, which has an `output` too
  sdk::JobOptions job;
  std::string errors;
  bool wait = false;
  int limit = 20;

  // train, which has `stage` and an `output` too
  sdk::TrainingOptions training;
  bool detach = false;

  // Throws InputError: "`lorafleet COMMAND` takes WHAT".
  void require(bool holds, std::string_view what) const;
};

// NAME[:STRENGTH],... Throws InputError.
std::vector<sdk::StackItem> parse_adapters(std::string_view text);

// Throws InputError. `arguments` are those after the command.
Options read_options(config::Command command, const std::vector<std::string>& arguments,
                     const config::Environment& environment);
// A line for each flag.
std::string describe_options(config::Command command);

}  // namespace lorafleet::cli::client
