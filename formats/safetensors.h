// Reads and validates the safetensors format, in place.
#pragma once

#include <cstddef>
#include <cstdint>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/tensor.h"

namespace lorafleet::model {

inline constexpr size_t kMaxDimensions = 8;

using Shape = std::vector<int64_t>;

struct StoredTensor {
  std::string name;
  std::string dtype;  // As the format spells it, such as "BF16".
  Shape shape;
  std::span<const std::byte> bytes;

  // The last dimension is the columns, and all others the rows. Throws InputError for another shape than
  // `expected`, or a type that is not a DType.
  TensorView view(const Shape& expected) const;
};

// In the header's order. Throws InputError unless the tensors fill the file exactly, with no gap or overlap.
std::vector<StoredTensor> read_safetensors(std::span<const std::byte> file);

struct TensorEntry {
  std::string name;
  DType dtype = DType::kFloat32;
  Shape shape;
};

// The start of a file in which the data of these tensors follow, in order.
std::string safetensors_header(std::span<const TensorEntry> tensors);

inline constexpr const char* kWeightsFile = "model.safetensors";
inline constexpr const char* kWeightsIndexFile = "model.safetensors.index.json";

// kEnds is what lies outside the layers: the embeddings, the last norm and the head.
enum class WeightPart : uint8_t { kAll, kEnds };

bool is_in(WeightPart part, std::string_view tensor_name);

// The names of the files in which a sharded checkpoint's index has that part. They lie beside it.
std::set<std::string> read_shard_index(std::span<const std::byte> index, WeightPart part = WeightPart::kAll);

}  // namespace lorafleet::model
