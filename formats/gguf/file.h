// Reads and validates a GGUF file's header, in place.
#pragma once

#include <map>
#include <optional>

#include "formats/safetensors.h"

namespace lorafleet::model {

// One of the header's values. A lone one counts as a list of itself.
class GgufValue {
 public:
  GgufValue(std::string_view key, uint32_t type, uint64_t count, std::span<const std::byte> bytes)
      : key_(key), type_(type), count_(count), bytes_(bytes) {}

  // Both throw InputError for a value of the other kind. False and true are 0 and 1.
  std::vector<double> numbers() const;
  std::vector<std::string_view> texts() const;

 private:
  std::string_view key_;
  uint32_t type_;
  uint64_t count_;
  std::span<const std::byte> bytes_;
};

// It points into the file.
struct Gguf {
  std::map<std::string_view, GgufValue, std::less<>> values;
  std::vector<StoredTensor> tensors;  // Their shapes end with the inputs, and their types have GGUF's names.

  // Empty if the key is absent.
  std::vector<double> numbers(std::string_view key) const;
  std::vector<std::string_view> texts(std::string_view key) const;
  // The first of those.
  std::optional<double> number(std::string_view key) const;
  std::optional<std::string> text(std::string_view key) const;
  const StoredTensor* tensor(std::string_view name) const;  // Or null.
};

bool is_gguf(std::span<const std::byte> file);
// Throws InputError for a file that is cut or damaged, or has a tensor whose type is not supported.
Gguf read_gguf(std::span<const std::byte> file);

}  // namespace lorafleet::model
