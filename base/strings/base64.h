// Base64, as data URLs and OpenAI's embeddings have it.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace lorafleet {

std::string to_base64(std::span<const std::byte> bytes);
std::optional<std::string> from_base64(std::string_view text);  // Line ends are skipped.

}  // namespace lorafleet
