// Unpacks one row, to a byte a code.
#include "model/quantization/code_grid.h"

#include <algorithm>
#include <cstring>

namespace lorafleet::model {
namespace {

uint32_t word_at(const std::byte* place) {
  uint32_t word = 0;
  std::memcpy(&word, place, sizeof(word));
  return word;
}

// Each code of the word in a byte of its own.
uint64_t spread(uint32_t word, int bits) {
  uint64_t bytes = word;
  if (bits == 8) return bytes;
  bytes = (bytes | bytes << 16) & 0x0000ffff0000ffff;
  bytes = (bytes | bytes << 8) & 0x00ff00ff00ff00ff;
  return (bytes | bytes << 4) & 0x0f0f0f0f0f0f0f0f;
}

void read_bytes(const CodeGrid grid, int64_t row, std::span<uint8_t> codes) {
  const std::byte* from = grid.data + row * grid.row_bytes;
  for (int64_t col = 0; col < std::ssize(codes); ++col)
    codes[col] = std::to_integer<uint8_t>(from[col * grid.col_bytes]) + grid.added;
}

void read_words_of_columns(const CodeGrid grid, int64_t row, std::span<uint8_t> codes) {
  const size_t per_word = 32 / grid.bits;
  const std::byte* from = grid.data + row * grid.row_bytes;
  for (size_t col = 0; col < codes.size(); col += per_word, from += grid.col_bytes) {
    const uint64_t bytes = spread(word_at(from) + grid.added, grid.bits);
    // What lies beyond the word's codes, the next word overwrites.
    if (col + sizeof(bytes) <= codes.size()) {
      std::memcpy(&codes[col], &bytes, sizeof(bytes));
    } else {
      std::memcpy(&codes[col], &bytes, codes.size() - col);
    }
  }
}

void read_words_of_rows(const CodeGrid grid, int64_t row, std::span<uint8_t> codes) {
  const int per_word = 32 / grid.bits;
  const auto place = static_cast<int>(row % per_word);
  const int lane = grid.unit == CodeGrid::Unit::kAwqWordOfRows ? place / 2 + place % 2 * per_word / 2 : place;
  const uint32_t mask = (1U << grid.bits) - 1;
  const std::byte* from = grid.data + row / per_word * grid.row_bytes;
  for (int64_t col = 0; col < std::ssize(codes); ++col)
    codes[col] = (word_at(from + col * grid.col_bytes) + grid.added) >> (lane * grid.bits) & mask;
}

}  // namespace

void CodeGrid::read(int64_t row, std::span<uint8_t> codes) const {
  if (unit == Unit::kByte) return read_bytes(*this, row, codes);
  if (unit == Unit::kWordOfColumns) return read_words_of_columns(*this, row, codes);
  read_words_of_rows(*this, row, codes);
}

}  // namespace lorafleet::model
