// A GGUF file's tensors by name. Unlike in Unclaimed, one may be taken often, since modules share tensors.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>

#include "formats/safetensors.h"

namespace lorafleet::model {

class GgufTensors {
 public:
  // `stored` outlives this. Throws InputError if a name comes twice.
  explicit GgufTensors(std::span<const StoredTensor> stored);

  bool has(const std::string& name) const { return by_name_.contains(name); }
  const StoredTensor& take(const std::string& name);  // Throws InputError if it is missing.
  std::optional<std::string> first_not_taken() const;

 private:
  std::map<std::string, const StoredTensor*> by_name_;
  std::set<std::string> not_taken_;
};

}  // namespace lorafleet::model
