// The rules of --adapter-root and --max-adapter-bytes.
#include "scheduler/store/source.h"

#include <fmt/format.h>

#include <algorithm>

#include "model/adapter_files.h"
#include "model/hub.h"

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
    throw ForbiddenError(fmt::format("'{}' lies outside every --adapter-root", path.string()));
  }
}

AdapterSource find_in_roots(const std::vector<fs::path>& roots, const fs::path& path) {
  std::error_code ignored;
  const auto holder = std::ranges::find_if(roots, [&](const fs::path& root) {
    return within_roots(roots, root / path) && fs::exists(root / path, ignored);
  });
  const fs::path folder = holder != roots.end()       ? *holder / path
                          : within_roots(roots, path) ? path
                                                      : roots.front() / path;
  require_within_roots(roots, folder);
  AdapterSource source{folder, model::adapter_file_names(folder)};
  for (const std::string& name : source.names) require_within_roots(roots, folder / name);
  return source;
}

AdapterSource find_anywhere(const std::string& path, uint64_t max_bytes) {
  const fs::path folder = model::locate_adapter(path, max_bytes);
  return {folder, model::adapter_file_names(folder)};
}

}  // namespace

AdapterSource find_source(const config::SchedulerSettings& settings, const std::string& path, Caller caller) {
  if (path.empty() || path.find('\0') != std::string::npos)
    throw InputError("the path is empty or holds a NUL");
  const std::vector<fs::path>& roots = settings.adapter_roots;
  if (roots.empty() && caller == Caller::kOtherGateway) {
    throw ForbiddenError(
        "only a loopback gateway with no keys may load by path, unless the scheduler is given "
        "--adapter-root");
  }
  AdapterSource source = roots.empty() || caller == Caller::kCommandLine
                             ? find_anywhere(path, settings.max_adapter_bytes)
                             : find_in_roots(roots, path);
  uint64_t bytes = 0;
  for (const std::string& name : source.names) bytes += fs::file_size(source.folder / name);
  if (bytes > settings.max_adapter_bytes) {
    throw InputError(fmt::format("its files hold {} bytes, over the limit of {} (--max-adapter-bytes)", bytes,
                                 settings.max_adapter_bytes));
  }
  return source;
}

}  // namespace lorafleet::scheduler
