// Owns the tensors that had to be copied out of an adapter's files to be row-major.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/error.h"

namespace lorafleet::model {

class Buffers {
 public:
  // Tensors may share their bytes, so a small file could otherwise ask for any amount.
  explicit Buffers(uint64_t file_bytes) : left_(kCopiesPerByte * file_bytes + kSpareBytes) {}

  std::span<std::byte> zeros(uint64_t size) {
    if (size > left_) throw InputError("the tensors repeat their bytes too often to be held in memory");
    left_ -= size;
    return buffers_.emplace_back(size);
  }

 private:
  static constexpr uint64_t kCopiesPerByte = 10;
  static constexpr uint64_t kSpareBytes = 256 << 20;

  uint64_t left_;
  std::vector<std::vector<std::byte>> buffers_;
};

}  // namespace lorafleet::model
