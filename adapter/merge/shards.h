// Writes tensors as safetensors files, with an index if there are several. It holds one tensor at a time.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "adapter/merge/output.h"
#include "adapter/merge/weights.h"
#include "formats/safetensors.h"

namespace lorafleet::model {

struct PlannedTensor {
  std::string name;
  Shape shape;
  // Gives its parts, which lie side by side: each row of the tensor is that row of each in turn. Or, if
  // `stacked`, one after another.
  std::function<std::vector<HeldTensor>()> compute;
  bool stacked = true;
  std::optional<DType> own_dtype;  // Whatever the others' is.

  uint64_t bytes(DType dtype) const;
};

// Returns the number of files. A tensor over `shard_bytes` has one to itself. Throws InputError, also for a
// value that `dtype` cannot hold.
int write_shards(const OutputFolder& folder, std::span<const PlannedTensor> tensors, DType dtype,
                 uint64_t shard_bytes, const std::function<void(const PlannedTensor&)>& on_written);

}  // namespace lorafleet::model
