// The sizes that each family's processor gives an image, with its roundings.
#include <fmt/format.h>

#include <cmath>

#include "model/vision/spec.h"

namespace lorafleet::model {
namespace {

using images::Size;

// Its longer edge becomes `longer`. `round` gets the other, in proportion and cut to a whole number.
template <class Round>
Size scaled_to(Size size, int longer, const Round& round) {
  const double aspect = static_cast<double>(size.width) / size.height;
  if (size.width >= size.height) return {longer, std::max(1, round(static_cast<int>(longer / aspect)))};
  return {std::max(1, round(static_cast<int>(longer * aspect))), longer};
}

ImagePlan plan_tiles(const VisionSpec& vision, Size size) {
  constexpr int kLongestEdge = 4096;
  const int side = vision.side;
  ImagePlan plan{.view = {side, side}};
  if (vision.longest_edge > 0) {
    size = scaled_to(size, vision.longest_edge, [](int edge) { return edge + edge % 2; });
    if (vision.longest_edge > kLongestEdge) size = scaled_to(size, kLongestEdge, std::identity());
    plan.sizes.push_back(size);
  }
  const auto in_tiles = [side](int edge) { return std::max(1, (edge + side - 1) / side) * side; };
  size = vision.splits ? scaled_to(size, in_tiles(std::max(size.width, size.height)), in_tiles) : plan.view;
  plan.sizes.push_back(size);
  if (size == plan.view) return plan;
  plan.tile_rows = size.height / side;
  plan.tile_cols = size.width / side;
  return plan;
}

Size whole_view(const VisionSpec& vision, Size size) {
  constexpr int kMostAspect = 200;
  if (std::max(size.width, size.height) > kMostAspect * std::min(size.width, size.height)) {
    throw InputError(
        fmt::format("the image has {} by {} pixels, and one edge may be at most {} times the other",
                    size.width, size.height, kMostAspect));
  }
  const int unit = vision.patch * vision.merge;
  const auto each = [&](const auto& units_of) {
    return Size{unit * static_cast<int>(units_of(size.width)),
                unit * static_cast<int>(units_of(size.height))};
  };
  const Size nearest = each([&](double edge) { return std::nearbyint(edge / unit); });
  const int64_t pixels = int64_t{nearest.width} * nearest.height;
  const double area = static_cast<double>(size.width) * size.height;
  if (pixels > vision.most_pixels) {
    const double shrink = std::sqrt(area / static_cast<double>(vision.most_pixels));
    return each([&](double edge) { return std::max(1.0, std::floor(edge / shrink / unit)); });
  }
  if (pixels >= vision.least_pixels) return nearest;
  const double growth = std::sqrt(static_cast<double>(vision.least_pixels) / area);
  return each([&](double edge) { return std::ceil(edge * growth / unit); });
}

}  // namespace

ImagePlan plan_image(const VisionSpec& vision, Size size) {
  if (vision.framing == Framing::kTiles) return plan_tiles(vision, size);
  const Size view =
      vision.framing == Framing::kWhole ? whole_view(vision, size) : Size{vision.side, vision.side};
  return {.sizes = {view}, .view = view};
}

ImageSpan span_of(const VisionSpec& vision, Size view) {
  return {0, view.height / vision.patch / vision.merge, view.width / vision.patch / vision.merge};
}

}  // namespace lorafleet::model
