// Tells, from a file's first bytes, what a failed download or clone left in its place.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

#include "base/error.h"

namespace lorafleet {

inline std::string_view characters_of(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

inline void refuse_placeholder(std::span<const std::byte> bytes) {
  const std::string_view text = characters_of(bytes);
  if (text.empty()) throw InputError("the file is empty");
  if (text.starts_with("version https://git-lfs")) {
    throw InputError("the file is a Git LFS pointer, without its content; run `git lfs pull`");
  }
  if (text.starts_with("<!DOCTYPE") || text.starts_with("<!doctype") || text.starts_with("<html")) {
    throw InputError("the file is a web page; download the file itself");
  }
}

}  // namespace lorafleet
