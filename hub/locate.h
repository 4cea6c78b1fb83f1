// Turns a folder or a Hugging Face id into a local folder, downloading into Hugging Face's cache if need be.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

namespace lorafleet::model {

enum class ModelFiles : uint8_t {
  kConfig,   // config.json and generation_config.json.
  kText,     // Those, the tokenizer and the chat template.
  kEnds,     // The configs and the safetensors files that hold WeightPart::kEnds.
  kWeights,  // The configs and the safetensors files.
};

// Both throw NotFoundError if `name` is neither, and InputError if it cannot be had (gated, offline, ...).
std::filesystem::path locate_model(const std::string& name, const std::string& revision, ModelFiles files);
// An adapter's id may be followed by a subfolder and by @REVISION.
std::filesystem::path locate_adapter(const std::string& name, uint64_t max_bytes);

}  // namespace lorafleet::model
