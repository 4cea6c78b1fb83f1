// Names the tensor that is stored twice or missing.
#include "model/gguf/tensors.h"

#include <fmt/format.h>

#include "base/json.h"

namespace lorafleet::model {

GgufTensors::GgufTensors(std::span<const StoredTensor> stored) {
  for (const StoredTensor& tensor : stored) {
    if (!by_name_.emplace(tensor.name, &tensor).second)
      throw InputError(fmt::format("tensor {} is stored twice", in_quotes(tensor.name)));
    not_taken_.insert(tensor.name);
  }
}

const StoredTensor& GgufTensors::take(const std::string& name) {
  const auto found = by_name_.find(name);
  if (found == by_name_.end()) throw InputError(fmt::format("tensor {} is missing", in_quotes(name)));
  not_taken_.erase(name);
  return *found->second;
}

std::optional<std::string> GgufTensors::first_not_taken() const {
  return not_taken_.empty() ? std::nullopt : std::optional(*not_taken_.begin());
}

}  // namespace lorafleet::model
