// Which files make up an adapter, and their digest.
#include "model/adapter_files.h"

#include <fmt/format.h>

#include <algorithm>

#include "config/error.h"
#include "model/adapter.h"
#include "model/formats/sha.h"
#include "model/peft/features.h"

namespace lorafleet::model {
namespace {

namespace fs = std::filesystem;

constexpr const char* kNemoRefusal = "NeMo's adapter format is not supported yet; export it to PEFT's";
constexpr const char* kGgufRefusal =
    "GGUF adapters are not supported; use the PEFT adapter that it was made from";

void refuse_by_extension(const fs::path& file) {
  if (file.extension() == ".nemo") throw InputError(fmt::format("{}: {}", file.string(), kNemoRefusal));
  if (file.extension() == ".gguf") throw InputError(fmt::format("{}: {}", file.string(), kGgufRefusal));
}

fs::file_status status_of(const fs::path& path) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (error && status.type() != fs::file_type::not_found) {
    throw InputError(fmt::format("cannot read {}: {}", path.string(), error.message()));
  }
  return status;
}

bool is_present(const fs::path& file) {
  const fs::file_status status = status_of(file);
  if (exists(status) && !is_regular_file(status))
    throw InputError(fmt::format("{} is not a regular file", file.string()));
  return exists(status);
}

void check_is_folder(const fs::path& folder) {
  const fs::file_status status = status_of(folder);
  if (is_directory(status)) return;
  if (!exists(status))
    throw NotFoundError(fmt::format("the adapter folder {} does not exist", folder.string()));
  refuse_by_extension(folder);
  throw InputError(
      fmt::format("{} is a file; give the folder that holds {}", folder.string(), kAdapterConfigFile));
}

}  // namespace

void refuse_other_adapter_format(std::string_view place,
                                 const std::function<bool(const std::string&)>& has_file) {
  constexpr std::array<std::pair<const char*, const char*>, 5> kOtherFormats = {{
      {"adapters.safetensors", kMlxRefusal},
      {"adapters.npz", kMlxRefusal},
      {"model_weights.ckpt", kNemoRefusal},
      {"lora_weights.json", kNemoRefusal},
      {"adapter_model.bin",
       "PyTorch's .bin format is not supported yet; load it with PEFT and call save_pretrained"},
  }};
  if (!has_file(kAdapterWeightsFile)) {
    for (const auto& [file, refusal] : kOtherFormats) {
      if (has_file(file)) throw InputError(fmt::format("{} holds {}: {}", place, file, refusal));
    }
  }
  if (has_file(kAdapterConfigFile)) throw InputError(fmt::format("{} has no {}", place, kAdapterWeightsFile));
  throw InputError(fmt::format("{} has no {}{}", place, kAdapterConfigFile,
                               has_file("config.json") ? ": it holds a whole model, not an adapter" : ""));
}

std::vector<std::string> adapter_file_names(const fs::path& folder) {
  check_is_folder(folder);
  const auto has_file = [&](const std::string& name) { return is_present(folder / name); };
  if (!has_file(kAdapterConfigFile) || !has_file(kAdapterWeightsFile)) {
    std::error_code ignored;
    for (const auto& entry : fs::directory_iterator(folder, ignored)) refuse_by_extension(entry.path());
    refuse_other_adapter_format(folder.string(), has_file);
  }
  std::vector<std::string> names = {kAdapterConfigFile, kAdapterWeightsFile};
  std::ranges::copy_if(kTokenizerFiles, std::back_inserter(names), has_file);
  std::ranges::sort(names);
  return names;
}

std::string digest_of(std::span<const AdapterFile> files) {
  std::vector<AdapterFile> sorted(files.begin(), files.end());
  std::ranges::sort(sorted, {}, &AdapterFile::name);
  Sha sha(Sha::Kind::kSha256);
  for (const auto& [name, bytes] : sorted)
    sha.add(fmt::format("{}:{} {}:", name.size(), name, bytes.size())).add(bytes);
  return sha.finish();
}

}  // namespace lorafleet::model
