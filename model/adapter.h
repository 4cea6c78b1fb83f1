// Reads a PEFT adapter: every config key and every tensor is computed as PEFT would, or refused by name.
#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "model/layout.h"

namespace lorafleet::model {

struct AdapterFile {
  std::string name;  // Within the adapter's folder.
  std::span<const std::byte> bytes;
};

// The names, sorted, of the files in `folder` that make up the adapter's content. Throws NotFoundError for a
// missing folder, and InputError for one that holds no adapter, or one in a form that is not supported.
std::vector<std::string> adapter_file_names(const std::filesystem::path& folder);

// The adapter's identity: 64 hex digits of SHA-256 over each file's name, size and bytes.
std::string digest_of(std::span<const AdapterFile> files);

struct LoraMatrices {
  TensorView a;  // [lora_rank, in]
  TensorView b;  // [out, lora_rank]
};

// Views point into the files' bytes. A LoRA on a fused tensor becomes one target a module, each with the same
// A.
struct Adapter {
  std::vector<LoraTarget> targets;     // Sorted by layer, then module.
  std::vector<LoraMatrices> matrices;  // One a target.
  std::vector<std::string> warnings;
};

// PEFT saves the base's head beside a LoRA on it. This tells whether such a copy equals the base's own.
using EqualsBaseHead = std::function<bool(const TensorView& saved)>;

// Throws InputError with the reason for a refusal. Weights that are not finite are one.
// Given `base_name`, the folder or id being served, it warns of an adapter that names another base.
Adapter read_adapter(const ModelSpec& spec, std::span<const AdapterFile> files,
                     const EqualsBaseHead& equals_base_head, std::string_view base_name = {});

}  // namespace lorafleet::model
