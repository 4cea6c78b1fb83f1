// Decides where a load by path may read, and finds the adapter's files there.
#pragma once

#include <string>
#include <vector>

#include "config/settings.h"
#include "model/adapter_import.h"

namespace lorafleet::scheduler {

enum class Caller : uint8_t {
  kCommandLine,
  kPrivateGateway,  // On this host, listening on loopback, with no keys.
  kOtherGateway,
};

// A relative path is looked for in each --adapter-root. Throws what import_adapters does, or a 403 that says
// nothing of whether the path exists.
std::vector<model::ImportedAdapter> import_path(const config::SchedulerSettings& settings,
                                                const std::string& path, Caller caller,
                                                model::ImportOptions options);

}  // namespace lorafleet::scheduler
