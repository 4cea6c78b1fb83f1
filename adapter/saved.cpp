// Picks the reader for an adapter's files.
#include "adapter/saved.h"

#include <fmt/format.h>

#include <algorithm>

#include "adapter/files.h"
#include "adapter/import/gguf.h"
#include "adapter/import/mlx.h"
#include "adapter/import/nemo.h"
#include "adapter/import/tinker.h"
#include "base/signature.h"
#include "config/values.h"
#include "formats/torch_file.h"

namespace lorafleet::model {
namespace {

using SavedFiles = std::span<const AdapterFile>;

constexpr size_t kMaxConfigBytes = 4 << 20;

const AdapterFile* find_file(SavedFiles files, std::string_view name) {
  const auto file = std::ranges::find(files, name, &AdapterFile::name);
  return file != files.end() ? &*file : nullptr;
}

std::span<const std::byte> bytes_of(SavedFiles files, std::string_view name) {
  if (const AdapterFile* file = find_file(files, name)) return file->bytes;
  throw InputError(fmt::format("the adapter has no {}", name));
}

Json read_json(SavedFiles files, const char* name) {
  const std::span<const std::byte> text = bytes_of(files, name);
  if (text.size() > kMaxConfigBytes)
    throw InputError(
        fmt::format("{} has {} bytes, over the limit of {}", name, text.size(), kMaxConfigBytes));
  return within(name, [&] { return Json::parse(text); });
}

std::vector<StoredTensor> read_tensors(SavedFiles files, std::string_view name, Buffers& buffers) {
  const std::span<const std::byte> bytes = bytes_of(files, name);
  return within(name, [&] {
    return name.ends_with(".safetensors") ? read_safetensors(bytes) : read_torch_file(bytes, buffers);
  });
}

QkvLayout qkv_layout_of(SavedFiles files) {
  const AdapterFile* file = find_file(files, kQkvLayoutFile);
  return parse_qkv_layout(file != nullptr ? config::trim(characters_of(file->bytes)) : "");
}

// PEFT and mlx-lm give their configs the same name.
SavedAdapter open_peft_or_mlx(const ModelSpec& spec, SavedFiles files, const char* weights,
                              Buffers& buffers) {
  Json config = read_json(files, kAdapterConfigFile);
  if (!is_mlx_config(config))
    return {.config = std::move(config), .tensors = read_tensors(files, weights, buffers)};
  const MlxConfig mlx = within(kAdapterConfigFile, [&] { return read_mlx_config(config, spec); });
  const std::vector<StoredTensor> tensors = read_tensors(files, weights, buffers);
  return within(weights, [&] { return translate_mlx(spec, mlx, tensors, buffers); });
}

SavedAdapter open_nemo(const ModelSpec& spec, SavedFiles files, Buffers& buffers) {
  const std::span<const std::byte> yaml = bytes_of(files, kNemoConfigFile);
  const NemoConfig config = within(kNemoConfigFile, [&] { return read_nemo_config(yaml, spec); });
  const std::vector<StoredTensor> tensors = read_tensors(files, kNemoWeightsFile, buffers);
  const QkvLayout layout = qkv_layout_of(files);
  return within(kNemoWeightsFile, [&] { return translate_nemo(spec, config, layout, tensors, buffers); });
}

SavedAdapter open_nemo_export(const ModelSpec& spec, SavedFiles files, Buffers& buffers) {
  const Json index = read_json(files, kNemoExportFile);
  const QkvLayout layout = qkv_layout_of(files);
  return within(kNemoExportFile, [&] { return translate_nemo_export(spec, index, layout, files, buffers); });
}

}  // namespace

SavedAdapter open_saved_adapter(const ModelSpec& spec, SavedFiles files) {
  uint64_t bytes = 0;
  for (const AdapterFile& file : files) bytes += file.bytes.size();
  const auto buffers = std::make_shared<Buffers>(bytes);
  const auto has_file = [&](const std::string& name) { return find_file(files, name) != nullptr; };
  const AdapterFormat format = adapter_format(has_file).value_or(AdapterFormat::kPeft);
  const FormatFiles& names = files_of(format);

  SavedAdapter saved =
      format == AdapterFormat::kGguf ? translate_gguf(spec, find_file(files, names.weights)->bytes, *buffers)
      : format == AdapterFormat::kNemo       ? open_nemo(spec, files, *buffers)
      : format == AdapterFormat::kNemoExport ? open_nemo_export(spec, files, *buffers)
                                             : open_peft_or_mlx(spec, files, names.weights, *buffers);
  saved.ignore_unknown_keys = has_file(kUnknownKeysFile);
  translate_tinker(spec, saved);
  saved.config_file = names.config;
  saved.weights_file = names.weights;
  saved.storage = buffers;
  return saved;
}

}  // namespace lorafleet::model
