// Walks folders and archives, and finds adapters in them.
#include "adapter/import/listing.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "adapter/files.h"
#include "adapter/import/import.h"
#include "base/json.h"

namespace lorafleet::model {
namespace {

namespace fs = std::filesystem;

constexpr int kMaxDepth = 8;
constexpr size_t kMaxFolders = 2000;
constexpr size_t kMaxNamedFolders = 8;

bool is_litter(std::string_view name) {
  return name == "__MACOSX" || name.starts_with("._") || name == ".git" || name == ".ipynb_checkpoints" ||
         name == ".no_exist";
}

bool holds_adapter(const Names& names) {
  return has_weights(names) || std::ranges::any_of(names, is_whole_adapter);
}

bool holds_config(const Names& names) {
  return names.contains(kAdapterConfigFile) || names.contains(kNemoConfigFile);
}

bool is_named_like_archive(std::string_view name) {
  constexpr std::array kEndings = {".nemo",   ".zip",     ".tar",    ".tgz",
                                   ".tar.gz", ".tar.bz2", ".tar.xz", ".tar.zst"};
  return std::ranges::any_of(kEndings, [&](const char* ending) { return name.ends_with(ending); });
}

void add_folder(Listing& listing, const fs::path& top, const std::string& path, int depth) {
  if (listing.size() == kMaxFolders) {
    throw InputError(fmt::format("{} has no {}, and too many folders to search for one", top.string(),
                                 kAdapterConfigFile));
  }
  const Names& names = listing[path] = list_names(path.empty() ? top : top / path);
  if (holds_adapter(names) || depth == kMaxDepth) return;
  for (const std::string& name : names) {
    std::error_code ignored;
    const fs::path inner = top / path / name;
    if (is_directory(symlink_status(inner, ignored)) && ::access(inner.c_str(), R_OK) == 0)
      add_folder(listing, top, path + name + "/", depth + 1);
  }
}

// `above` has the real paths of the folders that the walk is in, against links that lead in a circle.
std::vector<fs::path> adapters_below(const fs::path& folder, std::vector<fs::path> above) {
  std::error_code ignored;
  const fs::path real = canonical(folder, ignored);
  if (std::ranges::count(above, real) > 0) return {};
  const bool is_top = above.empty();
  above.push_back(real);
  const Names names = list_names(folder);
  if (has_weights(names)) return {folder};
  std::vector<fs::path> found;
  for (const std::string& name : names) {
    if (name == "lost+found") continue;
    if (is_directory(folder / name, ignored)) {
      std::ranges::move(adapters_below(folder / name, above), std::back_inserter(found));
    } else if (is_named_like_archive(name)) {
      found.push_back(folder / name);
    }
  }
  // A run with one checkpoint goes by the run's name. A config without weights is listed, so that it gets an
  // error.
  const bool is_run = !is_top && found.size() == 1 && found.front().parent_path() == folder &&
                      found.front().filename().string().starts_with("checkpoint-") &&
                      is_directory(symlink_status(found.front(), ignored));
  return is_run || (found.empty() && holds_config(names)) ? std::vector{folder} : found;
}

}  // namespace

Names list_names(const fs::path& folder) {
  Names names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    std::string name = entry->path().filename();
    if (!is_litter(name)) names.insert(std::move(name));
  }
  if (error == std::errc::no_such_file_or_directory)
    throw NotFoundError(fmt::format("{} does not exist", folder.string()));
  if (error) throw InputError(fmt::format("cannot read {}: {}", folder.string(), error.message()));
  return names;
}

Listing list_folder(const fs::path& folder) {
  Listing listing;
  add_folder(listing, folder, "", 0);
  return listing;
}

Listing list_archive(const Archive& archive) {
  Listing listing = {{"", {}}};
  for (const auto& [path, entry] : archive.entries()) {
    std::string folder;
    int depth = 0;
    for (const fs::path& part : fs::path(path)) {
      if (is_litter(part.string()) || depth++ > 2 * kMaxDepth) break;
      listing[folder].insert(part);
      folder += part.string() + "/";
    }
  }
  return listing;
}

bool has_weights(const Names& names) {
  return has_adapter_weights([&](const std::string& name) { return names.contains(name); });
}

std::string choose_folder(const Listing& listing, std::string_view place) {
  std::vector<std::string> found;  // The map's order puts a folder just before those inside it.
  for (const auto& [path, names] : listing) {
    if (holds_adapter(names) && (found.empty() || !path.starts_with(found.back()))) found.push_back(path);
  }
  if (found.size() == 1) return found.front();
  if (found.empty()) {
    for (const auto& [path, names] : listing) {
      if (holds_config(names) || names.contains("config.json")) return path;
    }
    return "";
  }
  std::string shown;
  for (size_t i = 0; i < std::min(found.size(), kMaxNamedFolders); ++i)
    shown += (i > 0 ? ", " : "") + in_quotes(std::string_view(found[i]).substr(0, found[i].size() - 1));
  throw InputError(fmt::format("{} holds {} adapters, and none at its top: {}{}; give one of them", place,
                               found.size(), shown, found.size() > kMaxNamedFolders ? ", ..." : ""));
}

std::vector<fs::path> find_adapters_below(const fs::path& folder) {
  std::vector<fs::path> found = adapters_below(folder, {});
  std::ranges::sort(found);
  return found;
}

}  // namespace lorafleet::model
