// The host's part of seeing: an image's views, their patches, and the merging of patches into tokens.
#pragma once

#include <span>

#include "messages/requests.gen.h"
#include "model/vision/spec.h"

namespace lorafleet::worker {

struct View {
  std::shared_ptr<const images::Picture> picture;
  int left = 0;
  int top = 0;
  int rows = 0;  // In patches, as is the next.
  int cols = 0;

  int patches() const { return rows * cols; }
};

// Throws InputError if the file cannot be decoded, or does not make the tokens that its spans say.
std::vector<View> views_of(const model::VisionSpec& vision, const messages::Image& image);

struct PatchPlace {
  int row = 0;
  int col = 0;
};

// Patches are numbered token by token, so that those of one token are neighbours.
PatchPlace place_of_patch(const model::VisionSpec& vision, const View& view, int patch);
// As [channels, frames, rows, columns].
void write_pixels(const model::VisionSpec& vision, const View& view, PatchPlace place, float* to);
// Adds the blend of the table's four nearest entries to `to`.
void add_position(const model::VisionSpec& vision, std::span<const float> table, const View& view,
                  PatchPlace place, float* to);

// A norm of a token's merged patches. With a bias it is a layer norm, and otherwise an RMS norm.
struct MergeNorm {
  std::vector<float> weight;  // Empty for none.
  std::vector<float> bias;
};

// From [tokens, patches of a token, hidden] to [tokens, TowerEnds::merged].
std::vector<float> merge_patches(const model::VisionSpec& vision, std::vector<float> patches,
                                 const MergeNorm& norm);

}  // namespace lorafleet::worker
