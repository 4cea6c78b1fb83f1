// Finds adapters in a tree, and opens one as the server would.
#include "cli/client/adapters/source.h"

#include <fmt/format.h>

#include "hub/locate.h"

namespace lorafleet::cli::client {
namespace {

namespace fs = std::filesystem;

std::string name_below(const fs::path& folder, const fs::path& path) {
  fs::path name = path.lexically_relative(folder);
  if (name == ".") name = fs::canonical(folder).filename();
  if (fs::is_directory(path)) return name;
  name.replace_extension();
  return name.extension() == ".tar" ? name.replace_extension() : name;
}

}  // namespace

std::string Source::name_of(const model::ImportedAdapter& adapter) const {
  return adapter.key.empty() ? name : name + "/" + adapter.key;
}

std::vector<Source> sources_below(const std::string& folder) {
  std::vector<Source> sources;
  for (const fs::path& path : model::find_adapters_below(folder))
    sources.push_back({name_below(folder, path), path});
  if (sources.empty()) throw InputError(fmt::format("--all: there is no adapter at or below {}", folder));
  return sources;
}

// Having delegated, it is destroyed if the import throws.
OpenSource::OpenSource(const std::string& path, const Options& options, Scratch& scratch)
    : OpenSource(scratch.new_folder()) {
  const fs::path local = model::locate_adapter(path, options.max_adapter_bytes);
  try {
    adapters_ = model::import_adapters(local, {.qkv_layout = model::parse_qkv_layout(options.qkv_layout),
                                               .ignore_unknown_keys = options.ignore_unknown_keys,
                                               .max_bytes = options.max_adapter_bytes,
                                               .scratch = folder_});
  } catch (const fs::filesystem_error& error) {
    // Not the adapter's fault, and so no verdict on it.
    throw std::runtime_error(fmt::format("cannot unpack {} into {}: {}; TMPDIR moves that folder", path,
                                         folder_.parent_path().string(), error.code().message()));
  }
}

OpenSource::~OpenSource() {
  std::error_code left_for_scratch;
  fs::remove_all(folder_, left_for_scratch);
}

}  // namespace lorafleet::cli::client
