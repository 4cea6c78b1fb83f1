// What one of a model's ropes needs on the device.
#pragma once

#include "kernels/cuda/linear/epilogue.h"
#include "kernels/cuda/tensors.h"

namespace lorafleet::kernels::cuda {

class Rotations {
 public:
  Rotations(const BackendSetup& setup, model::Rotation rotation, Copier& copier);

  const RopeView& view() const { return view_; }
  // Returns the view for compute_turns.
  RopeView stage(const std::vector<Coordinates>& coordinates, Upload& upload) const;
  void poison(cudaStream_t stream) const { turns_.poison(stream); }

 private:
  CudaVector frequencies_;
  DeviceArray<float> turns_;
  DeviceArray<Coordinates> coordinates_;
  RopeView view_;
};

}  // namespace lorafleet::kernels::cuda
