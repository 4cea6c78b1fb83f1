// Codes or zero points as they lie in a mapped tensor.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace lorafleet::model {

// A row is one output of the layer, and a column an input or a group. Owns nothing.
struct CodeGrid {
  // What lies at one place.
  enum class Unit : uint8_t {
    kByte,
    kWordOfColumns,  // Of neighbouring columns of one row.
    kWordOfRows,     // Of neighbouring rows of one column.
    kAwqWordOfRows,  // The same, with the even rows first.
  };

  const std::byte* data = nullptr;  // May be unaligned.
  Unit unit = Unit::kByte;
  int bits = 8;
  int64_t row_bytes = 0;  // From one place to the next.
  int64_t col_bytes = 0;
  uint32_t added = 0;  // To each byte or word, with its carries.

  void read(int64_t row, std::span<uint8_t> codes) const;
};

}  // namespace lorafleet::model
