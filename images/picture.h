// An image's pixels, and their resizing.
#pragma once

#include <cstdint>
#include <vector>

namespace lorafleet::images {

struct Size {
  int width = 0;
  int height = 0;

  bool operator==(const Size&) const = default;
};

inline constexpr int kChannels = 3;

struct Picture {
  Size size;
  std::vector<uint8_t> pixels;  // [height, width, red, green and blue]

  explicit Picture(Size of = {}) : size(of), pixels(static_cast<size_t>(of.width) * of.height * kChannels) {}

  size_t place_of(int x, int y) const { return (static_cast<size_t>(y) * size.width + x) * kChannels; }
};

enum class Filter : uint8_t { kBilinear, kBicubic, kLanczos };

// It gives Pillow's pixels, which are what the models were trained on.
Picture resized(Picture picture, Size size, Filter filter);

}  // namespace lorafleet::images
