// `lorafleet backup` and `restore`.
#include <fmt/format.h>

#include "cli/client/actions.h"
#include "cli/client/json.h"
#include "cli/client/terminal.h"

namespace lorafleet::cli::client {
namespace {

const std::string& file_of(const Options& options) {
  options.require(options.operands.size() == 1 && !options.operands.front().empty(), "one FILE");
  return options.operands.front();
}

}  // namespace

Exit backup(const Options& options) {
  const std::string& file = file_of(options);
  const uint64_t bytes = sdk::Client(options.server).backup(file, ProgressLine("Backing up").bytes());
  if (options.json) {
    fmt::print("{{\"file\":{},\"bytes\":{}}}\n", json_text(file), bytes);
  } else {
    fmt::print("{} holds the catalog: {}\n", one_line(file), format_bytes(bytes));
  }
  return Exit::kDone;
}

Exit restore(const Options& options) {
  const sdk::Restored result =
      sdk::Client(options.server)
          .restore(file_of(options), {.replace = options.replace}, ProgressLine("Restoring").bytes());
  if (options.json) {
    fmt::print("{}\n", result.json);
  } else {
    fmt::print("{} restored, {} unchanged\n", counted(result.restored.size(), "adapter"),
               result.unchanged.size());
  }
  return Exit::kDone;
}

}  // namespace lorafleet::cli::client
