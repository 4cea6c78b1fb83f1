// Makes the keys of a cluster's links, and says which role needs which.
#include "cli/keys.h"

#include <fmt/format.h>

#include "base/error.h"
#include "messages/link/keys.h"

namespace lorafleet::cli {
namespace {

constexpr std::string_view kWhoNeedsWhat =
    "  The scheduler needs       scheduler.secret and peer.public\n"
    "  Gateways and workers need peer.secret and scheduler.public\n";

}  // namespace

void run_keys(const std::vector<std::string>& arguments) {
  const std::string folder = arguments.size() == 1 ? arguments.front() : "";
  if (folder == "--help" || folder == "-h") {
    fmt::print("Usage: lorafleet keys DIR\n\nWrites the CURVE keys that every role's --link-keys reads.\n{}",
               kWhoNeedsWhat);
    return;
  }
  if (folder.empty() || folder.starts_with('-'))
    throw InputError("`lorafleet keys` takes one folder to write the keys to, and no flag");
  messages::write_link_keys(folder);
  fmt::print("Wrote four keys. Give every role --link-keys {}\n{}", folder, kWhoNeedsWhat);
}

}  // namespace lorafleet::cli
