// Names the tensor that is stored twice, missing or left over.
#include "model/unclaimed.h"

#include <fmt/format.h>

#include "base/json.h"

namespace lorafleet::model {

void Unclaimed::add(std::string name, const StoredTensor& tensor) {
  const auto [place, added] = tensors_.emplace(std::move(name), &tensor);
  if (!added) throw InputError(fmt::format("tensor {} is stored twice", in_quotes(place->first)));
}

const StoredTensor& Unclaimed::take(const std::string& name) {
  const auto node = tensors_.extract(name);
  if (node.empty()) throw InputError(fmt::format("tensor {} is missing", in_quotes(name)));
  return *node.mapped();
}

void Unclaimed::drop_if(bool (*is_needless)(std::string_view name)) {
  std::erase_if(tensors_, [&](const auto& entry) { return is_needless(entry.first); });
}

void Unclaimed::refuse_the_rest() const {
  if (tensors_.empty()) return;
  throw InputError(
      fmt::format("tensor {} has no place in the model that config.json describes{}",
                  in_quotes(tensors_.begin()->second->name),
                  tensors_.size() > 1 ? fmt::format(", nor have {} others", tensors_.size() - 1) : ""));
}

}  // namespace lorafleet::model
