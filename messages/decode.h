// Reads a struct that its schema marks as a root. Its `encode` is in the generated header.
#pragma once

#include <optional>
#include <string_view>

#include "base/error.h"

namespace lorafleet::messages {

// Nothing if the bytes are not one.
template <class Root>
std::optional<Root> try_decode(std::string_view bytes) {
  std::optional<Root> root(std::in_place);
  if (!decode_into(bytes, *root)) root.reset();
  return root;
}

template <class Root>
Root decode(std::string_view bytes) {
  std::optional<Root> root = try_decode<Root>(bytes);
  if (!root) throw InputError("a message cannot be read");
  return std::move(*root);
}

}  // namespace lorafleet::messages
