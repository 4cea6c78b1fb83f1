// What each format's library does for decode.h.
#pragma once

#include <string>
#include <string_view>

#include "images/picture.h"

namespace lorafleet::images {

struct Header {
  Size size;         // As stored.
  std::string exif;  // Empty for none.
};

using Rgba = std::vector<uint8_t>;

// The functions throw InputError. `fill` gets room for the header's size.
struct Codec {
  Header (*header)(std::string_view file);
  void (*fill)(std::string_view file, Size size, Rgba& to);
};

// By the file's first bytes. Throws InputError for another format.
const Codec& codec_of(std::string_view file);

}  // namespace lorafleet::images
