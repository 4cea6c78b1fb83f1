// Escapes what a terminal or a reader of lines would act on.
#include "base/strings/printable.h"

#include <fmt/format.h>

#include <cstdint>

#include "base/strings/utf8.h"

namespace lorafleet {
namespace {

struct Unit {
  std::string_view bytes;
  uint32_t value = 0;  // Of the character, or of the stray byte.
  bool stray = false;
};

Unit first_unit(std::string_view bytes) {
  const Utf8Unit found = inspect_utf8(bytes);
  if (found.kind != Utf8Unit::Kind::kCharacter)
    return {bytes.substr(0, 1), static_cast<uint8_t>(bytes[0]), true};
  size_t position = 0;
  return {bytes.substr(0, found.size), next_character(bytes, position)};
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

std::string spell_visibly(const Unit& unit) {
  if (!unit.stray && !is_acted_on(unit.value)) return std::string(unit.bytes);
  if (unit.value == '\n') return "\\n";
  return unit.bytes.size() == 1 ? fmt::format("\\x{:02x}", unit.value) : fmt::format("\\u{:04x}", unit.value);
}

}  // namespace

std::string printable(std::string_view bytes) { return respell(bytes, spell_visibly); }

std::string printable_lines(std::string_view bytes) {
  return respell(bytes, [](const Unit& unit) {
    return unit.value == '\n' || unit.value == '\t' ? std::string(unit.bytes) : spell_visibly(unit);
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

}  // namespace lorafleet
