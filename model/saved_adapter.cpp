// Picks the reader for an adapter's files.
#include "model/saved_adapter.h"

#include <fmt/format.h>

#include <algorithm>

#include "model/adapter_files.h"

namespace lorafleet::model {
namespace {

constexpr size_t kMaxConfigBytes = 4 << 20;

std::span<const std::byte> bytes_of(std::span<const AdapterFile> files, std::string_view name) {
  const auto file = std::ranges::find(files, name, &AdapterFile::name);
  if (file == files.end()) throw InputError(fmt::format("the adapter has no {}", name));
  return file->bytes;
}

}  // namespace

SavedAdapter open_saved_adapter(const ModelSpec& /*spec*/, std::span<const AdapterFile> files) {
  const std::span<const std::byte> config = bytes_of(files, kAdapterConfigFile);
  if (config.size() > kMaxConfigBytes) {
    throw InputError(fmt::format("{} has {} bytes, over the limit of {}", kAdapterConfigFile, config.size(),
                                 kMaxConfigBytes));
  }
  const std::span<const std::byte> weights = bytes_of(files, kAdapterWeightsFile);
  return {.config = within(kAdapterConfigFile, [&] { return Json::parse(config); }),
          .config_file = kAdapterConfigFile,
          .weights_file = kAdapterWeightsFile,
          .tensors = within(kAdapterWeightsFile, [&] { return read_safetensors(weights); })};
}

}  // namespace lorafleet::model
