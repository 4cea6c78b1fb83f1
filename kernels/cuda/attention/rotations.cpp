// Uploads a rope's frequencies, and makes room for a step's cosines and sines.
#include "kernels/cuda/attention/rotations.h"

#include <algorithm>

namespace lorafleet::kernels::cuda {
namespace {

// The short frequencies, then the long ones, and then their axes.
std::vector<float> frequencies_of(const model::Rope& rope) {
  std::vector<float> both = rope.frequencies;
  const std::vector<float>& long_ones =
      rope.long_frequencies.empty() ? rope.frequencies : rope.long_frequencies;
  both.insert(both.end(), long_ones.begin(), long_ones.end());
  both.insert(both.end(), rope.axes.begin(), rope.axes.end());
  return both;
}

}  // namespace

Rotations::Rotations(const BackendSetup& setup, model::Rotation rotation, Copier& copier)
    : frequencies_(frequencies_of(setup.spec.rope_of(rotation)), copier) {
  int head_dim = 0;
  for (const model::LayerSpec& layer : setup.spec.layers) {
    if (layer.rotation == rotation) head_dim = std::max(head_dim, setup.spec.heads_of(layer).head_dim);
  }
  if (head_dim == 0) return;
  const model::Rope& rope = setup.spec.rope_of(rotation);
  turns_ = DeviceArray<float>(size_t{2} * setup.limits.max_rows * head_dim);
  view_ = {frequencies_.values.data(), rope.rotary_dim, head_dim, rope.factor, turns_.data()};
  if (!rope.axes.empty()) coordinates_ = DeviceArray<Coordinates>(setup.limits.max_rows);
}

RopeView Rotations::stage(const std::vector<Coordinates>& coordinates, Upload& upload) const {
  RopeView view = view_;
  if (coordinates.empty()) return view;
  upload.add(coordinates_, coordinates);
  view.coordinates = reinterpret_cast<const int*>(coordinates_.data());
  return view;
}

}  // namespace lorafleet::kernels::cuda
