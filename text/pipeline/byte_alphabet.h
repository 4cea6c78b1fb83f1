// Byte-level vocabularies spell each byte as one visible character.
#pragma once

#include <array>

namespace lorafleet::text {

// Visible Latin-1 bytes stand for themselves; the other 68 count up from U+0100.
inline constexpr std::array<char32_t, 256> kByteToCharacter = [] {
  std::array<char32_t, 256> characters{};
  char32_t next = 0x100;
  for (char32_t byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    characters[byte] = visible ? byte : next++;
  }
  return characters;
}();

// -1 for a character that stands for no byte.
inline constexpr std::array<int, 0x144> kCharacterToByte = [] {
  std::array<int, 0x144> bytes{};
  bytes.fill(-1);
  for (int byte = 0; byte < 256; ++byte) bytes[kByteToCharacter[byte]] = byte;
  return bytes;
}();

}  // namespace lorafleet::text
