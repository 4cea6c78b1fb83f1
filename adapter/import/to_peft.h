// Gathers another trainer's LoRA matrices, and gives them PEFT's names, order and config.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "adapter/saved.h"
#include "formats/buffers.h"

namespace lorafleet::model {

class Translation {
 public:
  Translation(int lora_rank, double scale, Buffers& buffers)
      : lora_rank_(lora_rank), scale_(scale), buffers_(buffers) {}

  // `path` is a module's in transformers. A may have a multiple of the rank, if it has in every layer.
  void add_linear(const std::string& path, const LoraMatrices& lora);
  void add_embedding(const std::string& path, const LoraMatrices& lora);  // A is [lora_rank, entries].
  void add_magnitude(const std::string& path, const TensorView& magnitude);

  // The rows of `pieces`, one below the other. With kDiagonal their columns are apart too, among zeros.
  enum class Join : uint8_t { kRows, kDiagonal };
  TensorView join(std::span<const TensorView> pieces, Join how);

  // Leaves the names of the files, and the storage, to the caller.
  SavedAdapter finish(const std::string& trained_on, std::vector<std::string> warnings);

 private:
  void add_tensor(const std::string& name, TensorView view, const Shape& shape);

  int lora_rank_;
  double scale_;
  Buffers& buffers_;
  bool has_magnitudes_ = false;
  std::vector<std::string> paths_;
  std::map<std::string, int64_t> other_ranks_;  // By the last part of a path.
  std::vector<StoredTensor> tensors_;
};

}  // namespace lorafleet::model
