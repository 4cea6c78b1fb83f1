// `lorafleet adapter merge` and `unmerge`: into a checkpoint on this machine, or into a running replica.
#include <fmt/format.h>

#include "cli/client/actions.h"
#include "cli/client/json.h"
#include "cli/client/terminal.h"
#include "config/error.h"
#include "config/stack.h"

namespace lorafleet::cli::client {
namespace {

Exit print_switch(const Options& options, const std::string& line) {
  if (options.json) {
    fmt::print("{{\"replica\":{},\"message\":{}}}\n", json_text(options.replica), json_text(line));
  } else {
    fmt::print("{}\n", one_line(line));
  }
  return Exit::kDone;
}

Exit merge_replica(const Options& options) {
  options.require(options.operands.size() == 1 && !config::parse_stack(options.operands.front()).empty(),
                  "one NAME[:STRENGTH],... with --replica");
  return print_switch(options, sdk::Client(options.server).merge(options.replica, options.operands.front()));
}

}  // namespace

Exit merge(const Options& options) {
  options.require(options.output.empty() != options.replica.empty(), "either --output DIR or --replica ID");
  if (!options.replica.empty()) return merge_replica(options);
  throw InputError("--output: writing a merged checkpoint is not supported yet");
}

Exit unmerge(const Options& options) {
  options.require(options.operands.empty() && !options.replica.empty(),
                  "--replica ID, and no other argument");
  return print_switch(options, sdk::Client(options.server).unmerge(options.replica));
}

}  // namespace lorafleet::cli::client
