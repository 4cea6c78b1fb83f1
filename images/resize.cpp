// Two passes, across and then down, each with weights in fixed point and results rounded to bytes. That is
// the order of torchvision, and of Pillow up to 12.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "images/picture.h"

namespace lorafleet::images {
namespace {

constexpr int kFractionBits = 22;
constexpr int kHalf = 1 << (kFractionBits - 1);

double radius_of(Filter filter) {
  return filter == Filter::kBilinear ? 1 : filter == Filter::kBicubic ? 2 : 3;
}

double weight_at(Filter filter, double distance) {
  const double x = std::abs(distance);
  if (x >= radius_of(filter)) return 0;
  if (filter == Filter::kBilinear) return 1 - x;
  if (filter == Filter::kBicubic)
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : -0.5 * (((x - 5) * x + 8) * x - 4);
  const auto sinc = [](double at) {
    return at == 0 ? 1 : std::sin(std::numbers::pi * at) / (std::numbers::pi * at);
  };
  return sinc(x) * sinc(x / 3);
}

// The old pixels that make up a new one.
struct Window {
  int first = 0;
  std::vector<int> weights;
};

std::vector<Window> windows_for(int from, int to, Filter filter) {
  const double step = static_cast<double>(from) / to;
  const double stretch = std::max(step, 1.0);
  const double radius = radius_of(filter) * stretch;
  std::vector<Window> windows(to);
  std::vector<double> exact;
  for (int index = 0; index < to; ++index) {
    const double centre = (index + 0.5) * step;
    const auto edge = [&](double at) { return std::clamp(static_cast<int>(std::floor(at + 0.5)), 0, from); };
    Window& window = windows[index];
    window.first = edge(centre - radius);
    exact.clear();
    double total = 0;
    for (int at = window.first; at < edge(centre + radius); ++at)
      total += exact.emplace_back(weight_at(filter, (at - centre + 0.5) / stretch));
    for (const double weight : exact)
      window.weights.push_back(static_cast<int>(std::lround(weight / total * (1 << kFractionBits))));
  }
  return windows;
}

uint8_t byte_of(int sum) { return static_cast<uint8_t>(std::clamp(sum >> kFractionBits, 0, 255)); }

Picture resized_across(const Picture& from, int width, Filter filter) {
  const std::vector<Window> windows = windows_for(from.size.width, width, filter);
  Picture to({width, from.size.height});
  uint8_t* next = to.pixels.data();
  for (int y = 0; y < from.size.height; ++y) {
    for (const Window& window : windows) {
      const uint8_t* pixel = &from.pixels[from.place_of(window.first, y)];
      int sums[kChannels] = {kHalf, kHalf, kHalf};
      for (const int weight : window.weights) {
        for (int& sum : sums) sum += weight * *pixel++;
      }
      for (const int sum : sums) *next++ = byte_of(sum);
    }
  }
  return to;
}

Picture resized_down(const Picture& from, int height, Filter filter) {
  Picture to({from.size.width, height});
  std::vector<int> sums(static_cast<size_t>(from.size.width) * kChannels);
  uint8_t* next = to.pixels.data();
  for (const Window& window : windows_for(from.size.height, height, filter)) {
    std::ranges::fill(sums, kHalf);
    const uint8_t* row = &from.pixels[from.place_of(0, window.first)];
    for (const int weight : window.weights) {
      for (int& sum : sums) sum += weight * *row++;
    }
    next = std::ranges::transform(sums, next, byte_of).out;
  }
  return to;
}

}  // namespace

Picture resized(Picture picture, Size size, Filter filter) {
  if (size.width != picture.size.width) picture = resized_across(picture, size.width, filter);
  if (size.height != picture.size.height) picture = resized_down(picture, size.height, filter);
  return picture;
}

}  // namespace lorafleet::images
