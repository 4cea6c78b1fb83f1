// Finds the files as transformers does: model.safetensors first, then the index.
#include "formats/weight_files.h"

#include <fmt/format.h>

#include <set>

#include "base/json.h"
#include "formats/gguf/file.h"

namespace lorafleet::model {
namespace {

namespace fs = std::filesystem;

std::vector<StoredTensor> map_file(const fs::path& path, std::vector<MappedFile>& files) {
  const MappedFile& file = files.emplace_back(path);
  return within(path.string(), [&] { return read_safetensors(file.bytes()); });
}

WeightFiles map_shards(const fs::path& index_path, WeightPart part) {
  const MappedFile index_file(index_path);
  const auto shards = within(index_path.string(), [&] { return read_shard_index(index_file.bytes(), part); });
  WeightFiles weights;
  for (const std::string& shard : shards) {
    const fs::path path = index_path.parent_path() / shard;
    std::error_code ignored;
    if (!exists(path, ignored))
      throw InputError(fmt::format("{} is missing, though {} lists it", path.string(), kWeightsIndexFile));
    for (StoredTensor& tensor : map_file(path, weights.files)) weights.tensors.push_back(std::move(tensor));
  }
  return weights;
}

[[noreturn]] void refuse_folder(const fs::path& folder) {
  std::error_code ignored;
  std::set<fs::path> extensions;
  for (const auto& entry : fs::directory_iterator(folder, ignored)) {
    if (entry.path().filename() != "training_args.bin") extensions.insert(entry.path().extension());
  }
  std::string_view found = "it holds no weights";
  if (extensions.contains(".safetensors")) {
    found = "its safetensors files have other names, and no index";
  } else if (extensions.contains(".bin") || extensions.contains(".pt") || extensions.contains(".pth")) {
    found =
        "PyTorch's .bin and .pt weights are not supported; load them with transformers and call "
        "save_pretrained";
  } else if (extensions.contains(".gguf")) {
    found = "for GGUF, give the .gguf file itself";
  }
  throw InputError(
      fmt::format("{} has neither {} nor {}: {}", folder.string(), kWeightsFile, kWeightsIndexFile, found));
}

}  // namespace

std::string gguf_link_name(size_t index) { return fmt::format("linked-{}.gguf", index + 1); }

WeightFiles map_weight_files(const fs::path& folder, WeightPart part) {
  std::error_code ignored;
  WeightFiles weights;
  for (fs::path link; is_symlink(link = folder / gguf_link_name(weights.files.size()), ignored);) {
    const MappedFile& file = weights.files.emplace_back(read_symlink(link));
    std::ranges::move(within(link.string(), [&] { return read_gguf(file.bytes()); }).tensors,
                      std::back_inserter(weights.tensors));
    weights.are_gguf = true;
  }
  if (weights.are_gguf) return weights;
  if (exists(folder / kWeightsFile, ignored)) {
    weights.tensors = map_file(folder / kWeightsFile, weights.files);
  } else {
    if (!exists(folder / kWeightsIndexFile, ignored)) refuse_folder(folder);
    weights = map_shards(folder / kWeightsIndexFile, part);
  }
  std::erase_if(weights.tensors, [part](const StoredTensor& tensor) { return !is_in(part, tensor.name); });
  return weights;
}

}  // namespace lorafleet::model
