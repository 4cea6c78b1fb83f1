// Copies large things to the device through pinned memory, on a stream of its own. One thread uses each.
#pragma once

#include <array>
#include <cstddef>

#include "kernels/cuda/device/device.h"

namespace lorafleet::kernels::cuda {

class Copier {
 public:
  Copier();

  cudaStream_t stream() const { return stream_.get(); }
  // `from` is free again on return; the bytes have arrived only after finish().
  void copy(void* to, const void* from, size_t bytes);
  void finish();

 private:
  struct Stage {
    PinnedBytes bytes;
    Event copied;
  };

  void send_pending();

  Stream stream_;
  std::array<Stage, 2> stages_;  // The host fills one while the other travels.
  size_t turn_ = 0;
  size_t used_ = 0;
  // The last bytes of the stage, held back in case the next copy continues them.
  std::byte* pending_to_ = nullptr;
  size_t pending_bytes_ = 0;
};

}  // namespace lorafleet::kernels::cuda
