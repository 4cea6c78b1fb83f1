// Decides where a load by path may read, and finds the adapter's files there.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "config/error.h"
#include "config/settings.h"

namespace lorafleet::scheduler {

// The caller may not read there. It says nothing of whether the path exists.
class ForbiddenError : public InputError {
 public:
  using InputError::InputError;
};

enum class Caller : uint8_t {
  kCommandLine,
  kPrivateGateway,  // On this host, listening on loopback, with no keys.
  kOtherGateway,
};

struct AdapterSource {
  std::filesystem::path folder;
  std::vector<std::string> names;
};

// A relative path is looked for in each --adapter-root. Throws ForbiddenError, NotFoundError or InputError.
AdapterSource find_source(const config::SchedulerSettings& settings, const std::string& path, Caller caller);

}  // namespace lorafleet::scheduler
