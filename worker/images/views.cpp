// Follows the processors of transformers.
#include "worker/images/views.h"

#include <cmath>
#include <numeric>

#include "base/error.h"
#include "images/decode.h"

namespace lorafleet::worker {
namespace {

void normalize_token(const MergeNorm& norm, float epsilon, std::span<float> values) {
  const auto size = static_cast<double>(values.size());
  const double mean = norm.bias.empty() ? 0 : std::accumulate(values.begin(), values.end(), 0.0) / size;
  double squares = 0;
  for (const float value : values) squares += (value - mean) * (value - mean);
  const double scale = 1 / std::sqrt(squares / size + epsilon);
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = static_cast<float>((values[i] - mean) * scale) * norm.weight[i] +
                (norm.bias.empty() ? 0 : norm.bias[i]);
}

}  // namespace

std::vector<View> views_of(const model::VisionSpec& vision, const messages::Image& image) {
  images::Picture picture = images::decode(image.file);
  const model::ImagePlan plan = plan_image(vision, picture.size);
  const model::ImageSpan span = span_of(vision, plan.view);
  const auto fits = [&](const model::ImageSpan& own) {
    return own.rows == span.rows && own.cols == span.cols;
  };
  if (std::ssize(image.spans) != plan.views() || !std::ranges::all_of(image.spans, fits))
    throw InputError(
        "the gateway and the worker size it differently; give them the same preprocessor_config.json");
  for (const images::Size size : plan.sizes) picture = resized(std::move(picture), size, vision.filter);
  View view{.picture = std::make_shared<const images::Picture>(std::move(picture)),
            .rows = span.rows * vision.merge,
            .cols = span.cols * vision.merge};
  std::vector<View> views;
  views.reserve(plan.views());
  for (int tile = 0; tile < plan.views() - 1; ++tile) {
    views.push_back({view.picture, tile % plan.tile_cols * plan.view.width,
                     tile / plan.tile_cols * plan.view.height, view.rows, view.cols});
  }
  if (!views.empty())
    view.picture = std::make_shared<const images::Picture>(resized(*view.picture, plan.view, vision.filter));
  views.push_back(std::move(view));
  return views;
}

PatchPlace place_of_patch(const model::VisionSpec& vision, const View& view, int patch) {
  const auto [token, within] = std::div(patch, vision.patches_per_token());
  const auto [row, col] = std::div(token, view.cols / vision.merge);
  return {row * vision.merge + within / vision.merge, col * vision.merge + within % vision.merge};
}

void write_pixels(const model::VisionSpec& vision, const View& view, PatchPlace place, float* to) {
  const images::Picture& picture = *view.picture;
  for (int plane = 0; plane < images::kChannels * vision.frames; ++plane) {
    const int channel = plane / vision.frames;
    for (int y = 0; y < vision.patch; ++y) {
      const uint8_t* pixel = &picture.pixels[picture.place_of(view.left + place.col * vision.patch,
                                                              view.top + place.row * vision.patch + y) +
                                             channel];
      for (int x = 0; x < vision.patch; ++x, pixel += images::kChannels)
        *to++ = static_cast<float>(*pixel) * vision.factors[channel] + vision.offsets[channel];
    }
  }
}

void add_position(const model::VisionSpec& vision, std::span<const float> table, const View& view,
                  PatchPlace place, float* to) {
  const int last = vision.table_side - 1;
  const float y = static_cast<float>(place.row * last) / static_cast<float>(std::max(1, view.rows - 1));
  const float x = static_cast<float>(place.col * last) / static_cast<float>(std::max(1, view.cols - 1));
  const size_t hidden = vision.tower.hidden;
  for (int corner = 0; corner < 4; ++corner) {
    const int row = static_cast<int>(y) + corner / 2;
    const int col = static_cast<int>(x) + corner % 2;
    const float weight =
        (1 - std::abs(y - static_cast<float>(row))) * (1 - std::abs(x - static_cast<float>(col)));
    if (weight == 0) continue;
    const float* entry = &table[(std::min(row, last) * vision.table_side + std::min(col, last)) * hidden];
    for (size_t i = 0; i < hidden; ++i) to[i] += weight * entry[i];
  }
}

std::vector<float> merge_patches(const model::VisionSpec& vision, std::vector<float> patches,
                                 const MergeNorm& norm) {
  const size_t width = vision.tower.ends.merged;
  if (vision.averages) {
    const size_t count = vision.patches_per_token();
    std::vector<float> means(patches.size() / count);
    for (size_t patch = 0; patch < patches.size() / width; ++patch) {
      for (size_t i = 0; i < width; ++i)
        means[patch / count * width + i] += patches[patch * width + i] / static_cast<float>(count);
    }
    patches = std::move(means);
  }
  for (size_t first = 0; first < patches.size() && !norm.weight.empty(); first += width)
    normalize_token(norm, vision.tower.norm_epsilon, std::span(patches).subspan(first, width));
  return patches;
}

}  // namespace lorafleet::worker
