// Tries every token after each kind of unfinished character.
#include "text/constraints/utf8_masks.h"

#include <algorithm>
#include <bit>

#include "base/strings/utf8.h"

namespace lorafleet::text {
namespace {

bool may_be_continued(std::string_view bytes) {
  bytes.remove_prefix(valid_utf8_prefix(bytes));
  return bytes.empty() || inspect_utf8(bytes).kind == Utf8Unit::Kind::kUnfinished;
}

}  // namespace

Utf8Masks::Utf8Masks(const std::vector<std::string>& tokens) {
  std::string bytes;
  for (size_t kind = 0; kind < kStarts.size(); ++kind) {
    masks_[kind].resize((tokens.size() + 31) / 32);
    for (size_t token = 0; token < tokens.size(); ++token) {
      bytes.assign(kStarts[kind]).append(tokens[token]);
      if (may_be_continued(bytes)) masks_[kind][token / 32] |= 1U << token % 32;
    }
  }
}

const std::vector<uint32_t>& Utf8Masks::after(std::string_view unfinished) const {
  const auto* const same = std::ranges::find(kStarts, unfinished);
  if (same != kStarts.end()) return masks_[same - kStarts.begin()];
  const int missing =
      std::countl_one(static_cast<unsigned char>(unfinished[0])) - static_cast<int>(unfinished.size());
  return masks_[std::clamp(missing, 0, 3)];
}

}  // namespace lorafleet::text
