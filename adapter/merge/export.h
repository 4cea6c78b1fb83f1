// Writes a base model with adapters folded in as a Hugging Face checkpoint.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "adapter/merge/weights.h"

namespace lorafleet::model {

struct ExportItem {
  MergeItem item;
  std::span<const AdapterFile>
      files;  // Its tokenizer, chat template and generation config replace the base's.
};

struct ExportOptions {
  std::optional<DType> dtype;  // By default, that of the base's stored weights.
  uint64_t shard_bytes = 5'000'000'000;
  // Called after each tensor. What it throws ends the export, and leaves nothing behind.
  std::function<void(uint64_t written_bytes, uint64_t total_bytes)> progress;
};

struct ExportSummary {
  DType dtype = DType::kFloat32;
  uint64_t bytes = 0;  // Of the weights.
  int shards = 0;
  int vocab = 0;
  bool untied = false;  // The base's head is its embedding, and the result's is not.
};

// `model` is the folder of `spec` and `base`. `destination` must be missing or an empty folder, and appears
// whole or not at all. Throws InputError, for a full disk too.
ExportSummary export_merged(const std::filesystem::path& model, const ModelSpec& spec, const Checkpoint& base,
                            std::span<const ExportItem> stack, const std::filesystem::path& destination,
                            const ExportOptions& options = {});

}  // namespace lorafleet::model
