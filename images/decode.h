// Reads JPEG, PNG and WebP files. Sizes and pixels are as a viewer shows them: upright, and on white.
#pragma once

#include <string_view>

#include "images/picture.h"

namespace lorafleet::images {

inline constexpr int kMaxSide = 1 << 14;
inline constexpr int64_t kMaxPixels = 1 << 26;

// Both throw InputError for a file that is cut, of another format or too large. The first decodes no pixels.
Size size_of(std::string_view file);
Picture decode(std::string_view file);

}  // namespace lorafleet::images
