// What one of these commands is asked to do, from its flags, variables and file.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "config/sources.h"
#include "model/tensor.h"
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
  std::string all;

  // add
  bool stage = false;
  bool skip_unchanged = false;
  std::string prefix;
  int jobs = 4;

  // activate
  std::optional<double> canary;
  bool no_canary = false;
  bool disable = false;
  bool enable = false;

  // merge and unmerge
  std::string output;
  std::optional<model::DType> dtype;
  std::string replica;

  bool replace = false;  // restore

  // Throws InputError: "`lorafleet COMMAND` takes WHAT".
  void require(bool holds, std::string_view what) const;
};

// Throws InputError. `arguments` are those after the command.
Options read_options(config::Command command, const std::vector<std::string>& arguments,
                     const config::Environment& environment);
// A line for each flag.
std::string describe_options(config::Command command);

}  // namespace lorafleet::cli::client
