// Small model and adapter files for the tests, and a way to assert on refusals.
#pragma once

#include <gmock/gmock.h>

#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "formats/safetensors.h"
#include "model/spec.h"

namespace lorafleet::model {

class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const std::filesystem::path& path() const { return path_; }
  void write(const std::string& name, const std::string& content) const;

 private:
  std::filesystem::path path_;
};

// Float32, with element i equal to first + i.
struct Ramp {
  Shape shape;
  float first = 1;
};
using Tensors = std::map<std::string, Ramp>;

std::string safetensors_file(const std::string& header, const std::string& data);
std::string safetensors_of(const Tensors& tensors);
std::span<const std::byte> bytes_of(const std::string& text);
std::vector<float> row_of(const TensorView& view, int64_t row);

// Two layers, hidden 8, MLP 12, 4 heads of 2, 2 KV heads (GPT-2 has 4), 10 tokens. `more` is further members.
std::string tiny_config(const std::string& model_type, const std::string& more = "");
ModelSpec spec_from(const std::string& config);

// The message of the InputError that `action` throws, or "no error".
std::string error_of(const std::function<void()>& action);

}  // namespace lorafleet::model
