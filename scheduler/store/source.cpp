// The rules of --adapter-root.
#include "scheduler/store/source.h"

#include <fmt/format.h>

#include <algorithm>

#include "hub/locate.h"
#include "scheduler/storage/disk.h"
#include "scheduler/storage/refusal.h"

namespace lorafleet::scheduler {
namespace {

namespace fs = std::filesystem;

constexpr const char* kTenantsFolder = "tenants";

// After following every link and "..". Empty if that cannot be done.
fs::path real_path(const fs::path& path) {
  std::error_code error;
  return fs::weakly_canonical(fs::absolute(path), error);
}

class Roots {
 public:
  Roots(const config::SchedulerSettings& settings, std::string tenant)
      : roots_(settings.adapter_roots), data_dir_(settings.data_dir), tenant_(std::move(tenant)) {}

  bool allow(const fs::path& path) const {
    const fs::path real = real_path(path);
    const auto holds = [&](const fs::path& root) { return lies_within(fs::canonical(root), real); };
    return std::ranges::any_of(roots_, holds) && (tenant_.empty() || !touches_others(path));
  }

  fs::path find(const fs::path& path) const {
    std::vector<fs::path> places;
    for (const fs::path& root : roots_) {
      if (!tenant_.empty()) places.push_back(root / kTenantsFolder / tenant_ / path);
    }
    for (const fs::path& root : roots_) places.push_back(root / path);
    std::error_code ignored;
    for (const fs::path& place : places) {
      if (allow(place) && fs::exists(place, ignored)) return place;
    }
    return allow(path) ? path : roots_.front() / path;
  }

 private:
  // A path that only passes through another's folder would still show what exists there, and a folder above
  // one would have its content listed in an error.
  bool touches_others(const fs::path& path) const {
    const fs::path real = real_path(path);
    std::error_code ignored;
    const auto above_tenants = [&](const fs::path& root) {
      return lies_within(real, real_path(root / kTenantsFolder)) &&
             fs::exists(root / kTenantsFolder, ignored);
    };
    if (lies_within(real, real_path(data_dir_)) || std::ranges::any_of(roots_, above_tenants)) return true;
    fs::path walked;
    for (const fs::path& part : fs::absolute(path)) {
      const fs::path parent = walked.empty() ? walked : real_path(walked);
      walked /= part;
      if (part == ".." || is_closed(parent / part) || is_closed(real_path(walked))) return true;
    }
    return false;
  }

  bool is_closed(const fs::path& path) const {
    return lies_within(real_path(data_dir_), path) || std::ranges::any_of(roots_, [&](const fs::path& root) {
             const fs::path tenants = real_path(root / kTenantsFolder);
             return path != tenants && lies_within(tenants, path) && !lies_within(tenants / tenant_, path);
           });
  }

  std::vector<fs::path> roots_;
  fs::path data_dir_;
  std::string tenant_;
};

}  // namespace

std::vector<model::ImportedAdapter> import_path(const config::SchedulerSettings& settings,
                                                const std::string& path, const Loader& loader,
                                                model::ImportOptions options) {
  if (path.empty() || path.find('\0') != std::string::npos)
    throw InputError("the path is empty or holds a NUL");
  const bool has_roots = !settings.adapter_roots.empty();
  if (!has_roots && loader.caller == Caller::kOtherGateway) {
    throw StatusError(403,
                      "only a loopback gateway with no keys may load by path, unless the scheduler is given "
                      "--adapter-root");
  }
  if (!has_roots || loader.caller == Caller::kCommandLine)
    return model::import_adapters(model::locate_adapter(path, options.max_bytes), options);
  const Roots roots(settings, loader.tenant);
  options.check_readable = [&](const fs::path& file) {
    if (roots.allow(file)) return;
    throw StatusError(
        403, fmt::format("'{}' lies outside every --adapter-root{}", file.string(),
                         loader.tenant.empty() ? "" : ", holds '..', or is not this tenant's to read"));
  };
  return model::import_adapters(roots.find(path), options);
}

}  // namespace lorafleet::scheduler
