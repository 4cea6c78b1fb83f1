// The names in a tree of folders, on disk or in an archive, and where among them an adapter lies.
#pragma once

#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>

#include "adapter/import/archive.h"

namespace lorafleet::model {

using Names = std::set<std::string>;           // Of a folder's files and folders.
using Listing = std::map<std::string, Names>;  // By the folder's path from the top: "", "a/", "a/b/".

// None of these lists what archivers, editors and version control leave behind, such as __MACOSX and ._*.
Names list_names(const std::filesystem::path& folder);
Listing list_folder(const std::filesystem::path& folder);  // Stops at an adapter, and follows no link.
Listing list_archive(const Archive& archive);

bool has_weights(const Names& names);  // A .nemo file does not count.

// The one folder that holds an adapter and lies in no other's. If there is none, the folder that comes
// closest, for the message. Throws InputError, naming them, if there are several.
std::string choose_folder(const Listing& listing, std::string_view place);

// Whether a file of that name is an adapter by itself.
inline bool is_whole_adapter(const std::string& name) {
  return name.ends_with(".nemo") || name.ends_with(".gguf");
}

}  // namespace lorafleet::model
