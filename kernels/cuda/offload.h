// Keeps some layers' matrices in pinned host memory, and copies each layer to the device just before its
// turn.
//
// The layers take turns in two buffers, so a matrix has a fixed place on the device and graphs can name it.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "kernels/cuda/tensors.h"

namespace lorafleet::kernels::cuda {

class Offload {
 public:
  // Moves a layer's matrices to the host. `place` counts the offloaded layers, in the order in which they
  // run.
  void take(int place, std::span<Matrix* const> matrices, cudaStream_t stream);
  // Gives the matrices their places, once the last layer is taken. No step may be in flight then.
  void settle(Copier& copier);

  // Before a pass over the layers. It starts the first copy.
  void begin_pass(cudaStream_t stream);
  // Before any operation on `matrix`. In a pass, this also starts the next layer's copy.
  void need(const Matrix& matrix, cudaStream_t stream);
  // A replayed graph fills the buffers without a call here, so what they hold is unknown after any step.
  void end_step();

 private:
  struct HostLayer {
    std::vector<std::pair<DeviceMatrix*, size_t>> matrices;  // Each with its offset.
    PinnedBytes bytes;
    size_t size = 0;
  };

  struct Buffer {
    DeviceArray<std::byte> bytes;
    Event filled = make_event();
    int place = -1;  // Of the layer that it holds, or soon will.
  };

  void fetch(int place, cudaStream_t stream);

  std::vector<HostLayer> layers_;
  std::array<Buffer, 2> buffers_;
  Stream copies_ = make_stream();
  Event buffer_free_ = make_event();
  int running_ = -1;
  bool in_pass_ = false;
};

}  // namespace lorafleet::kernels::cuda
