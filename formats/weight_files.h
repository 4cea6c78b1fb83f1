// A model folder's weight files, one or sharded, mapped together.
#pragma once

#include <filesystem>
#include <vector>

#include "base/mapped_file.h"
#include "formats/safetensors.h"

namespace lorafleet::model {

struct WeightFiles {
  std::vector<MappedFile> files;
  std::vector<StoredTensor> tensors;  // They point into `files`.
  bool are_gguf = false;              // They then have all tensors, whichever part was asked for.
};

// What a folder that stands for a GGUF model calls each shard.
std::string gguf_link_name(size_t index);

// Throws InputError, naming the file that is missing, damaged or at odds with the index.
WeightFiles map_weight_files(const std::filesystem::path& folder, WeightPart part = WeightPart::kAll);

}  // namespace lorafleet::model
