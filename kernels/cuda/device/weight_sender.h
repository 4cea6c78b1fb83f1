// Converts or packs weights on several of the host's threads, and copies them to the device.
#pragma once

#include <functional>
#include <vector>

#include "kernels/cuda/device/copier.h"

namespace lorafleet::kernels::cuda {

class WeightSender {
 public:
  using Make = std::function<void(std::byte* piece)>;

  explicit WeightSender(int threads) : threads_(threads) {}

  Copier& copier() { return copier_; }
  // `make` writes the bytes that belong at `to`. It runs on any thread, at the latest in finish().
  void add(void* to, size_t bytes, Make make);
  // Returns once all pieces have arrived.
  void finish();

 private:
  struct Piece {
    void* to = nullptr;
    size_t offset = 0;  // In `buffer_`.
    size_t bytes = 0;
    Make make;
  };

  void send_pieces();

  int threads_;
  Copier copier_;
  std::vector<Piece> pieces_;
  size_t used_ = 0;
  std::vector<std::byte> buffer_;
};

}  // namespace lorafleet::kernels::cuda
