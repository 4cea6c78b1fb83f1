// Which of a repository's files each role needs.
#include "hub/locate.h"

#include <fmt/format.h>

#include <algorithm>

#include "adapter/files.h"
#include "adapter/import/nemo_export.h"
#include "base/json.h"
#include "base/mapped_file.h"
#include "base/signature.h"
#include "formats/gguf/file.h"
#include "hub/gguf_folder.h"
#include "hub/repository.h"
#include "model/config/tasks.h"
#include "model/quantization/scheme.h"
#include "model/vision/spec.h"

namespace lorafleet::model {
namespace {

namespace fs = std::filesystem;

constexpr const char* kConfigFile = "config.json";

// A local path wins over an id of the same spelling, as in transformers.
template <class Download>
fs::path locate(const std::string& name, bool is_id, const Download& download) {
  std::error_code error;
  if (name.find('\0') == std::string::npos && fs::exists(name, error)) return name;
  if (error == std::errc::permission_denied)
    throw InputError(fmt::format("cannot read {}: {}", name, error.message()));
  if (!is_id) {
    throw NotFoundError(fmt::format("there is no file or folder {}; check the path",
                                    name.size() > 4096 ? in_quotes(name) : name));
  }
  try {
    return download(HubSettings::from_environment());
  } catch (const fs::filesystem_error& failure) {
    throw InputError(fmt::format("cannot keep {} in Hugging Face's cache, at {}: {}; HF_HOME moves the cache",
                                 name, failure.path1().string(), failure.code().message()));
  }
}

bool is_multimodal(const fs::path& folder) {
  return characters_of(MappedFile(folder / kConfigFile).bytes()).find("\"vision_config\"") !=
         std::string::npos;
}

void fetch_weights(Repository& repository, const std::string& id, WeightPart part) {
  read_spec(repository.folder());  // Refuses an unsupported model before its gigabytes arrive.
  if (repository.fetch(kWeightsFile)) return;
  if (!repository.fetch(kWeightsIndexFile)) {
    repository.refuse_if_offline(kWeightsFile);
    const bool has_bin =
        repository.has("pytorch_model.bin") || repository.has("pytorch_model.bin.index.json");
    throw InputError(fmt::format("{} has neither {} nor {}{}", id, kWeightsFile, kWeightsIndexFile,
                                 has_bin ? ": PyTorch's .bin weights are not supported; load them with "
                                           "transformers and call save_pretrained"
                                         : ""));
  }
  const fs::path index_path = repository.folder() / kWeightsIndexFile;
  for (const std::string& shard :
       within(index_path.string(), [&] { return read_shard_index(MappedFile(index_path).bytes(), part); })) {
    repository.require(shard);
  }
}

struct AdapterId {
  std::string repository;
  std::string revision = "main";
  std::string subfolder;  // Empty, or it ends in a slash.
};

// OWNER/NAME[/FOLDER][@REVISION], or OWNER/NAME@REVISION/FOLDER as in Hugging Face's own paths.
std::optional<AdapterId> parse_adapter_id(const std::string& name) {
  const auto slash_after = [](const std::string& text, int count) {
    size_t at = text.find('/');
    while (--count > 0 && at != text.npos) at = text.find('/', at + 1);
    return std::min(at, text.size());
  };
  const std::string path = name.substr(0, name.find('@'));
  AdapterId id{.repository = path.substr(0, slash_after(path, 2))};
  id.subfolder = path.substr(id.repository.size());
  if (path.size() < name.size()) id.revision = name.substr(path.size() + 1);
  if (id.subfolder.empty()) {
    const size_t end = slash_after(id.revision, id.revision.starts_with("refs/") ? 3 : 1);
    id.subfolder = id.revision.substr(end);
    id.revision.resize(end);
  }
  if (id.subfolder.ends_with('/') && id.subfolder.size() > 1) id.subfolder.pop_back();
  if (!is_repository_id(id.repository)) return std::nullopt;
  if (id.subfolder.empty()) return id;
  id.subfolder.erase(0, 1);
  // A revision's rules also keep a folder inside the snapshot.
  if (!is_revision(id.subfolder)) return std::nullopt;
  id.subfolder += '/';
  return id;
}

// Only NeMo's files have names that cannot be known, and so need a listing.
std::vector<std::string> adapter_files_in(Repository& repository, const std::string& id,
                                          const std::string& subfolder) {
  const auto has_file = [&](const std::string& file) { return repository.has(subfolder + file); };
  const std::optional<AdapterFormat> format = adapter_format(has_file);
  std::vector<std::string> files;
  if (!format) {
    std::ranges::copy_if(repository.list(subfolder), std::back_inserter(files),
                         [](const std::string& file) { return file.ends_with(".nemo"); });
    if (files.size() == 1) return files;
    if (files.size() > 1)
      throw InputError(
          fmt::format("{} holds {} .nemo files; download one, and give its path", id, files.size()));
    repository.refuse_if_offline(kAdapterWeightsFile);
  }
  files = adapter_content(id, has_file);
  if (format == AdapterFormat::kNemoExport)
    std::ranges::copy_if(repository.list(subfolder), std::back_inserter(files), is_nemo_tensor_file);
  return files;
}

// A file, or ID:FILE on the hub.
fs::path locate_gguf(const std::string& name, const std::string& revision, uint64_t max_bytes = UINT64_MAX) {
  const std::string id = name.substr(0, name.find(':'));
  const std::string file = name.substr(std::min(id.size() + 1, name.size()));
  // A revision's rules also keep a file inside the snapshot.
  return locate(name, is_repository_id(id) && is_revision(file), [&](HubSettings settings) {
    Repository repository(std::move(settings), id, revision, file, max_bytes);
    for (const std::string& shard : gguf_shard_names(file)) repository.require(shard);
    return repository.folder() / file;
  });
}

bool names_gguf(const std::string& name) {
  std::error_code ignored;
  return (name.ends_with(".gguf") && !fs::is_directory(name, ignored)) ||
         (fs::is_regular_file(name, ignored) && is_gguf(MappedFile(name).bytes()));
}

}  // namespace

fs::path locate_model(const std::string& name, const std::string& revision, ModelFiles files) {
  if (names_gguf(name)) return folder_for_gguf(locate_gguf(name, revision));
  fs::path folder = locate(name, is_repository_id(name), [&](HubSettings settings) {
    Repository repository(std::move(settings), name, revision, kConfigFile);
    if (!repository.has(kConfigFile) && repository.has(kAdapterConfigFile)) {
      throw InputError(
          fmt::format("{0} is an adapter, not a model: serve its base model, with --adapter NAME={0}", name));
    }
    repository.require(kConfigFile);
    repository.fetch(kGenerationConfigFile);
    repository.fetch(kQuantizeConfigFile);
    repository.fetch(kModelOptConfigFile);
    if (is_multimodal(repository.folder())) {
      for (const char* file : {kPreprocessorFile, kProcessorFile}) repository.fetch(file);
    }
    if (files == ModelFiles::kText) {
      if (repository.fetch(kModulesFile)) {
        for (const char* file : kEmbeddingFiles) repository.fetch(file);
      }
      for (const char* file : kTokenizerFiles) repository.fetch(file);
    }
    if (files == ModelFiles::kEnds) fetch_weights(repository, name, WeightPart::kEnds);
    if (files == ModelFiles::kWeights) fetch_weights(repository, name, WeightPart::kAll);
    return repository.folder();
  });
  std::error_code ignored;
  if (!is_directory(folder, ignored))
    throw InputError(fmt::format("{} is a file; give the folder that holds {}", name, kConfigFile));
  if (exists(folder / kConfigFile, ignored)) return folder;
  for (const fs::path& file : fs::directory_iterator(folder, ignored)) {
    if (file.extension() == ".gguf")
      throw InputError(fmt::format("{} has no {}; give one GGUF file, such as {}", name, kConfigFile,
                                   in_quotes(file.string())));
  }
  return folder;
}

fs::path locate_adapter(const std::string& name, uint64_t max_bytes) {
  if (name.ends_with(".gguf")) return locate_gguf(name, "main", max_bytes);
  const std::optional<AdapterId> id = parse_adapter_id(name);
  return locate(name, id.has_value(), [&](HubSettings settings) {
    const auto& [repository_id, revision, subfolder] = *id;
    Repository repository(std::move(settings), repository_id, revision, subfolder + kAdapterConfigFile,
                          max_bytes);
    for (const std::string& file : adapter_files_in(repository, name, subfolder))
      repository.require(subfolder + file);
    repository.record(revision);
    return subfolder.empty() ? repository.folder() : (repository.folder() / subfolder).parent_path();
  });
}

}  // namespace lorafleet::model
