// Writes the formats by hand, apart from the code that reads them.
#include "tests/model/files.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstdlib>
#include <fstream>

#include "base/error.h"

namespace lorafleet::model {

ScratchFolder::ScratchFolder() {
  std::string pattern = testing::TempDir() + "lorafleet-model-XXXXXX";
  invariant(::mkdtemp(pattern.data()) != nullptr, "a scratch folder can be made");
  path_ = pattern;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  remove_all(path_, ignored);
}

void ScratchFolder::write(const std::string& name, const std::string& content) const {
  std::ofstream(path_ / name, std::ios::binary) << content;
}

std::string safetensors_file(const std::string& header, const std::string& data) {
  const uint64_t size = header.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof(size)) + header + data;
}

std::string safetensors_of(const Tensors& tensors) {
  std::string header = R"({"__metadata__": {"format": "pt"})";
  std::string data;
  for (const auto& [name, ramp] : tensors) {
    const size_t begin = data.size();
    int64_t count = 1;
    for (const int64_t size : ramp.shape) count *= size;
    for (int64_t i = 0; i < count; ++i) {
      const float value = ramp.first + static_cast<float>(i);
      data.append(reinterpret_cast<const char*>(&value), sizeof(value));
    }
    header += fmt::format(R"(, "{}": {{"dtype": "F32", "shape": {}, "data_offsets": [{}, {}]}})", name,
                          ramp.shape, begin, data.size());
  }
  return safetensors_file(header + "}", data);
}

std::span<const std::byte> bytes_of(const std::string& text) { return std::as_bytes(std::span(text)); }

std::vector<float> row_of(const TensorView& view, int64_t row) {
  std::vector<float> values(view.cols);
  view.read_row(row, values.data(), DType::kFloat32);
  return values;
}

std::string tiny_config(const std::string& model_type, const std::string& more) {
  return fmt::format(
      R"({{"model_type": "{}", "num_hidden_layers": 2, "hidden_size": 8, "intermediate_size": 12,
      "n_inner": 12, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 2, "vocab_size": 10,
      "max_position_embeddings": 64{}{}}})",
      model_type, more.empty() ? "" : ", ", more);
}

ModelSpec spec_from(const std::string& config) {
  const ScratchFolder folder;
  folder.write("config.json", config);
  return read_spec(folder.path());
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace lorafleet::model
