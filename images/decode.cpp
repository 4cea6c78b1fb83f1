// Holds a file to the limits, and turns its pixels as its EXIF data says.
#include "images/decode.h"

#include <fmt/format.h>
#include <libexif/exif-data.h>

#include <memory>

#include "base/error.h"
#include "images/codecs.h"

namespace lorafleet::images {
namespace {

// Where an upright pixel lies in the stored ones.
struct Orientation {
  bool swaps_axes = false;
  bool mirrors_x = false;
  bool mirrors_y = false;

  Size upright(Size stored) const { return swaps_axes ? Size{stored.height, stored.width} : stored; }
};

Orientation orientation_in(std::string exif) {
  constexpr std::string_view kStart("Exif\0\0", 6);
  if (exif.empty()) return {};
  if (!exif.starts_with(kStart)) exif.insert(0, kStart);
  const std::unique_ptr<ExifData, void (*)(ExifData*)> data(
      exif_data_new_from_data(reinterpret_cast<const unsigned char*>(exif.data()), exif.size()),
      exif_data_unref);
  const ExifEntry* entry =
      data ? exif_content_get_entry(data->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->format != EXIF_FORMAT_SHORT || entry->size < 2) return {};
  const int code = exif_get_short(entry->data, exif_data_get_byte_order(data.get()));
  return {code >= 5 && code <= 8, code == 2 || code == 3 || code == 7 || code == 8,
          code == 3 || code == 4 || code == 6 || code == 7};
}

Header checked_header(std::string_view file) {
  Header header = codec_of(file).header(file);
  const auto [width, height] = header.size;
  if (width > kMaxSide || height > kMaxSide || int64_t{width} * height > kMaxPixels) {
    throw InputError(fmt::format("the image has {} by {} pixels, and the limits are {} a side and {} in all",
                                 width, height, kMaxSide, kMaxPixels));
  }
  return header;
}

}  // namespace

Size size_of(std::string_view file) {
  const Header header = checked_header(file);
  return orientation_in(header.exif).upright(header.size);
}

Picture decode(std::string_view file) {
  const auto [stored, exif] = checked_header(file);
  Rgba rgba(static_cast<size_t>(stored.width) * stored.height * (kChannels + 1));
  codec_of(file).fill(file, stored, rgba);
  const Orientation turn = orientation_in(exif);
  Picture picture(turn.upright(stored));
  uint8_t* next = picture.pixels.data();
  for (int y = 0; y < picture.size.height; ++y) {
    for (int x = 0; x < picture.size.width; ++x) {
      size_t col = turn.swaps_axes ? y : x;
      size_t row = turn.swaps_axes ? x : y;
      if (turn.mirrors_x) col = stored.width - 1 - col;
      if (turn.mirrors_y) row = stored.height - 1 - row;
      const uint8_t* pixel = &rgba[(row * stored.width + col) * (kChannels + 1)];
      const int alpha = pixel[kChannels];
      for (int i = 0; i < kChannels; ++i) *next++ = (pixel[i] * alpha + 255 * (255 - alpha) + 127) / 255;
    }
  }
  return picture;
}

}  // namespace lorafleet::images
