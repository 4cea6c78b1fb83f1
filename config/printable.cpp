// Escapes what a terminal or a reader of lines would act on.
#include "config/printable.h"

#include <fmt/format.h>

#include <bit>
#include <cstdint>

namespace lorafleet::config {
namespace {

struct Unit {
  std::string_view bytes;
  uint32_t value = 0;  // Of the character, or of the stray byte.
  bool stray = false;
};

Unit first_unit(std::string_view bytes) {
  const auto lead = static_cast<uint8_t>(bytes.front());
  const Unit alone{bytes.substr(0, 1), lead, lead >= 0x80};
  const size_t size = std::countl_one(lead);
  if (size < 2 || size > 4 || size > bytes.size()) return alone;
  uint32_t value = lead & (0x7F >> size);
  for (const char next : bytes.substr(1, size - 1)) {
    if ((next & 0xC0) != 0x80) return alone;
    value = value << 6 | (next & 0x3F);
  }
  constexpr uint32_t kLeastOfSize[] = {0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = value >= 0xD800 && value <= 0xDFFF;
  if (value < kLeastOfSize[size] || value > 0x10FFFF || surrogate) return alone;
  return {bytes.substr(0, size), value};
}

bool is_acted_on(uint32_t character) {
  return character < 0x20 || (character >= 0x7F && character <= 0x9F) ||
         (character >= 0x2028 && character <= 0x202E) || (character >= 0x2066 && character <= 0x2069);
}

template <class Spell>
std::string respell(std::string_view bytes, const Spell& spell) {
  std::string text;
  text.reserve(bytes.size());
  while (!bytes.empty()) {
    const Unit unit = first_unit(bytes);
    text += spell(unit);
    bytes.remove_prefix(unit.bytes.size());
  }
  return text;
}

}  // namespace

std::string printable(std::string_view bytes) {
  return respell(bytes, [](const Unit& unit) -> std::string {
    if (!unit.stray && !is_acted_on(unit.value)) return std::string(unit.bytes);
    if (unit.value == '\n') return "\\n";
    return unit.bytes.size() == 1 ? fmt::format("\\x{:02x}", unit.value)
                                  : fmt::format("\\u{:04x}", unit.value);
  });
}

std::string printable_json(std::string_view bytes) {
  const auto spell = [](const Unit& unit) -> std::string {
    if (unit.stray) return fmt::format(R"(\\x{:02x})", unit.value);
    if (unit.value == '"' || unit.value == '\\') return fmt::format("\\{}", unit.bytes);
    return is_acted_on(unit.value) ? fmt::format("\\u{:04x}", unit.value) : std::string(unit.bytes);
  };
  return '"' + respell(bytes, spell) + '"';
}

}  // namespace lorafleet::config
