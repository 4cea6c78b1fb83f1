// A checkpoint's tensors that nothing has taken yet.
#pragma once

#include <map>
#include <span>
#include <string>

#include "formats/safetensors.h"

namespace lorafleet::model {

class Unclaimed {
 public:
  // Each is filed under the name that stored_linears and its like would give it.
  void add(std::string name, const StoredTensor& tensor);

  bool has(const std::string& name) const { return tensors_.contains(name); }
  // These throw InputError if the tensor is missing; the second also if it is no float tensor of that shape.
  const StoredTensor& take(const std::string& name);
  TensorView take(const std::string& name, const Shape& shape) { return take(name).view(shape); }

  void drop_if(bool (*is_needless)(std::string_view name));
  void refuse_the_rest() const;

 private:
  std::map<std::string, const StoredTensor*> tensors_;
};

}  // namespace lorafleet::model
