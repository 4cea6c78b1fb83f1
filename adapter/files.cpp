// Which files make up an adapter, and their digest.
#include "adapter/files.h"

#include <fmt/format.h>

#include <algorithm>

#include "adapter/adapter.h"
#include "base/error.h"
#include "base/sha.h"

namespace lorafleet::model {
namespace {

constexpr const char* kShardedNemo =
    "a NeMo checkpoint that is sharded over ranks is not supported; save it with tensor and pipeline "
    "parallel sizes of 1";

struct OtherFormat {
  const char* name;  // Of a file or a folder that gives it away.
  const char* refusal;
  const char* beside = nullptr;  // For a name that means nothing alone.
};

constexpr std::array<OtherFormat, 7> kOtherFormats = {{
    {"mp_rank_00", kShardedNemo},
    {"tp_rank_00_pp_rank_000", kShardedNemo},
    {"model_weights", "NeMo's distributed checkpoints are not supported; export the adapter to PEFT's format",
     kNemoConfigFile},
    {"weights", "NeMo 2's checkpoints are not supported; export the adapter to PEFT's format", "context"},
    {"adapters.npz", "mlx-lm's early .npz files are not supported; save the weights as adapters.safetensors"},
    {"model.lora_weights.npy",
     "TensorRT-LLM's runtime files are not supported; use the adapter that they were made from"},
    {"adapter_model.safetensors.index.json",
     "an adapter in shards is not supported; save its tensors as one adapter_model.safetensors"},
}};

const OtherFormat* other_format(const HasFile& has_file) {
  for (const OtherFormat& other : kOtherFormats) {
    if ((other.beside == nullptr || has_file(other.beside)) && has_file(other.name)) return &other;
  }
  return nullptr;
}

[[noreturn]] void refuse_without_weights(std::string_view place, const HasFile& has_file) {
  if (const OtherFormat* other = other_format(has_file))
    throw InputError(fmt::format("{} holds {}: {}", place, other->name, other->refusal));
  if (has_file(kAdapterConfigFile)) throw InputError(fmt::format("{} has no {}", place, kAdapterWeightsFile));
  if (has_file(kNemoConfigFile)) throw InputError(fmt::format("{} has no {}", place, kNemoWeightsFile));
  throw InputError(fmt::format("{} has no {}{}", place, kAdapterConfigFile,
                               has_file("config.json") ? ": it holds a whole model, not an adapter" : ""));
}

}  // namespace

const FormatFiles& files_of(AdapterFormat format) {
  return *std::ranges::find(kFormats, format, &FormatFiles::format);
}

std::optional<AdapterFormat> adapter_format(const HasFile& has_file) {
  const FormatFiles* files = find_format(has_file);
  return files != nullptr ? std::optional(files->format) : std::nullopt;
}

bool has_adapter_weights(const HasFile& has_file) {
  return adapter_format(has_file) || other_format(has_file);
}

std::vector<std::string> adapter_content(std::string_view place, const HasFile& has_file) {
  const FormatFiles* format = find_format(has_file);
  if (format == nullptr) refuse_without_weights(place, has_file);
  if (!has_file(format->config)) throw InputError(fmt::format("{} has no {}", place, format->config));
  return files_at_hand(*format, has_file);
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
