// Picks an adapter's own files from a trainer's folder. Optimizer states and logs stay behind.
#include <fmt/format.h>

#include <algorithm>

#include "model/adapter_files.h"
#include "sdk/client.h"

namespace lorafleet::sdk {
namespace {

namespace fs = std::filesystem;

std::vector<UploadFile> content_of(const fs::path& folder) {
  std::vector<UploadFile> files;
  const auto add = [&](const std::string& name) {
    const bool exists = fs::is_regular_file(folder / name);
    if (exists) files.push_back({name, folder / name});
    return exists;
  };
  // The server reads the first of these that is there.
  const bool has_weights = add(model::kAdapterWeightsFile) || add(model::kTorchWeightsFile) ||
                           add(model::kMlxWeightsFile) || add(model::kNemoWeightsFile);
  if (!has_weights && add(model::kNemoExportFile)) {
    for (const fs::path& file : fs::directory_iterator(folder)) {
      if (file.extension() == ".bin") add(file.filename());
    }
  }
  if (files.empty())
    throw Error(Error::Kind::kLocal, fmt::format("{} holds no adapter's weights", folder.string()));
  for (const char* name : {model::kAdapterConfigFile, model::kNemoConfigFile, model::kQkvLayoutFile,
                           model::kGenerationConfigFile})
    add(name);
  std::ranges::for_each(model::kTokenizerFiles, add);
  return files;
}

}  // namespace

Adapter Client::upload_folder(const std::string& name, const fs::path& folder, const UploadOptions& options,
                              const Progress& progress) {
  try {
    return upload_files(name, content_of(folder), options, progress);
  } catch (const fs::filesystem_error& error) {
    throw Error(Error::Kind::kLocal,
                fmt::format("cannot read {}: {}", error.path1().string(), error.code().message()));
  }
}

}  // namespace lorafleet::sdk
