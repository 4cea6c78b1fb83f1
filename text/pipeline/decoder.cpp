// ByteLevel, Metaspace, Replace, ByteFallback, Fuse and Strip, in the orders that can be streamed.
#include "text/pipeline/decoder.h"

#include <charconv>
#include <optional>

#include "base/strings/utf8.h"
#include "text/pipeline/byte_alphabet.h"
#include "text/pipeline/pre_tokenizer.h"

namespace lorafleet::text {
namespace {

// An added token may hold characters outside the alphabet, and then stands for itself.
std::string unspell_bytes(std::string_view spelling) {
  std::string bytes;
  for (size_t position = 0; position < spelling.size();) {
    const char32_t character = next_character(spelling, position);
    if (character >= kCharacterToByte.size() || kCharacterToByte[character] < 0) return std::string(spelling);
    bytes += static_cast<char>(kCharacterToByte[character]);
  }
  return bytes;
}

std::optional<char> fallback_byte(std::string_view spelling) {
  if (spelling.size() != 6 || !spelling.starts_with("<0x") || !spelling.ends_with('>')) return std::nullopt;
  unsigned char byte = 0;
  if (std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr != &spelling[5]) return std::nullopt;
  return static_cast<char>(byte);
}

}  // namespace

Decoder::Decoder(const JsonNode& stage) : separator_(stage.present() ? "" : " ") {
  for (const JsonNode& node : flatten_sequence(stage, "decoders")) add_step(node);
}

void Decoder::add_step(const JsonNode& node) {
  const std::string& type = node["type"].string();
  const auto require = [&](bool supported) {
    if (!supported) node["type"].refuse("position or settings of the decoder");
  };
  const bool sees_spellings = !fused_ && !byte_fallback_;
  if (type == "Replace") {
    const std::string from = node["pattern"]["String"].string_or("");
    require(sees_spellings && !from.empty());
    replacements_.push_back({from, node["content"].string(), node["content"].string()});
  } else if (type == "Metaspace") {
    require(sees_spellings);
    const bool prepends = parse_prepend_scheme(node) != PrependScheme::kNever;
    replacements_.push_back({node["replacement"].string(), " ", prepends ? "" : " "});
  } else if (type == "ByteLevel") {
    require(sees_spellings);
    byte_level_ = fused_ = true;
  } else if (type == "ByteFallback") {
    require(sees_spellings);
    byte_fallback_ = true;
  } else if (type == "Fuse") {
    fused_ = true;
  } else if (type == "Strip") {
    require(fused_ && node["content"].string() == " " && node["stop"].index() == 0);
    stripped_spaces_ += node["start"].index();
  } else {
    node["type"].refuse("decoder");
  }
}

TokenBytes Decoder::decode(std::string_view spelling, Place place) const {
  std::string text = (place == Place::kFirst ? "" : separator_) + std::string(spelling);
  for (const Replacement& rule : replacements_) {
    text = replace_all(text, rule.from, place == Place::kFirst ? rule.to_in_first_token : rule.to);
  }
  if (byte_level_) return {unspell_bytes(text)};
  if (const std::optional<char> byte = byte_fallback_ ? fallback_byte(text) : std::nullopt) {
    return {std::string(1, *byte), true};
  }
  return {text};
}

}  // namespace lorafleet::text
