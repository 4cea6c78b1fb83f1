// Gathers a step's small writes to device memory, and sends them as one copy and one kernel.
#pragma once

#include <array>
#include <vector>

#include "base/error.h"
#include "kernels/cuda/device/device.h"
#include "kernels/cuda/device/fill.h"

namespace lorafleet::kernels::cuda {

class Upload {
 public:
  explicit Upload(const Queue& queue);

  // A size that is no multiple of 4 bytes is padded to one, so `to` must have the room.
  template <class T>
  void add(T* to, const std::vector<T>& values) {
    add_bytes(to, values.data(), values.size() * sizeof(T));
  }
  template <class T>
  void add(const DeviceArray<T>& to, const std::vector<T>& values) {
    invariant(values.size() <= to.size(), "a step is within the limits of its scratch space");
    add(to.data(), values);
  }
  template <class T>
  void add_value(T* to, const T& value) {
    add_bytes(to, &value, sizeof(T));
  }

  // The host waits only if the whole ring is in flight, which takes steps that open millions of tokens.
  void send();

 private:
  struct Stage {
    PinnedBytes bytes;
    Event copied;
  };

  void add_bytes(void* to, const void* from, size_t bytes);

  Queue queue_;
  std::array<Stage, 4> ring_;
  size_t turn_ = 0;
  size_t used_ = 0;
  std::vector<Parcel> parcels_;
  DeviceArray<std::byte> arrived_;
};

}  // namespace lorafleet::kernels::cuda
