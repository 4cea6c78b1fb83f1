// The rules of --adapter-root.
#include "scheduler/store/source.h"

#include <fmt/format.h>

#include <algorithm>

#include "model/hub.h"
#include "scheduler/store/refusal.h"

namespace lorafleet::scheduler {
namespace {

namespace fs = std::filesystem;

// After following every link and "..".
bool within_roots(const std::vector<fs::path>& roots, const fs::path& path) {
  std::error_code error;
  const fs::path real = fs::weakly_canonical(fs::absolute(path), error);
  return !error && std::ranges::any_of(roots, [&real](const fs::path& root) {
    const fs::path real_root = fs::canonical(root);
    return std::mismatch(real_root.begin(), real_root.end(), real.begin(), real.end()).first ==
           real_root.end();
  });
}

void require_within_roots(const std::vector<fs::path>& roots, const fs::path& path) {
  if (!within_roots(roots, path)) {
    throw StatusError(403, fmt::format("'{}' lies outside every --adapter-root", path.string()));
  }
}

fs::path find_in_roots(const std::vector<fs::path>& roots, const fs::path& path) {
  std::error_code ignored;
  const auto holder = std::ranges::find_if(roots, [&](const fs::path& root) {
    return within_roots(roots, root / path) && fs::exists(root / path, ignored);
  });
  if (holder != roots.end()) return *holder / path;
  return within_roots(roots, path) ? path : roots.front() / path;
}

}  // namespace

std::vector<model::ImportedAdapter> import_path(const config::SchedulerSettings& settings,
                                                const std::string& path, Caller caller,
                                                model::ImportOptions options) {
  if (path.empty() || path.find('\0') != std::string::npos)
    throw InputError("the path is empty or holds a NUL");
  const std::vector<fs::path>& roots = settings.adapter_roots;
  if (roots.empty() && caller == Caller::kOtherGateway) {
    throw StatusError(403,
                      "only a loopback gateway with no keys may load by path, unless the scheduler is given "
                      "--adapter-root");
  }
  if (roots.empty() || caller == Caller::kCommandLine)
    return model::import_adapters(model::locate_adapter(path, options.max_bytes), options);
  options.check_readable = [&roots](const fs::path& file) { require_within_roots(roots, file); };
  return model::import_adapters(find_in_roots(roots, path), options);
}

}  // namespace lorafleet::scheduler
