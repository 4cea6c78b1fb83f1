// A stage holds the parcels' bytes, and then the list of where they go.
#include "kernels/cuda/device/upload.h"

#include <algorithm>
#include <cstring>

namespace lorafleet::kernels::cuda {
namespace {

constexpr size_t kStageBytes = size_t{4} << 20;
constexpr size_t kParcelBytes = 4096;  // One block delivers each.

constexpr size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

}  // namespace

Upload::Upload(const Queue& queue) : queue_(queue), arrived_(kStageBytes) {
  for (Stage& stage : ring_) stage = {make_pinned(kStageBytes), make_event()};
}

void Upload::add_bytes(void* to, const void* from, size_t bytes) {
  for (size_t done = 0; done < bytes; done += kParcelBytes) {
    if (used_ + kParcelBytes + (parcels_.size() + 1) * sizeof(Parcel) > kStageBytes) send();
    if (parcels_.empty()) wait_for(ring_[turn_].copied);
    const size_t size = std::min(kParcelBytes, bytes - done);
    std::memcpy(ring_[turn_].bytes.get() + used_, static_cast<const std::byte*>(from) + done, size);
    parcels_.push_back({.to = static_cast<std::byte*>(to) + done,
                        .offset = static_cast<uint32_t>(used_),
                        .bytes = static_cast<uint32_t>(round_up(size, 4))});
    used_ += round_up(size, alignof(Parcel));
  }
}

void Upload::send() {
  if (parcels_.empty()) return;
  const Stage& stage = ring_[turn_];
  const size_t list_bytes = parcels_.size() * sizeof(Parcel);
  std::memcpy(stage.bytes.get() + used_, parcels_.data(), list_bytes);
  check(cudaMemcpyAsync(arrived_.data(), stage.bytes.get(), used_ + list_bytes, cudaMemcpyHostToDevice,
                        queue_.stream),
        "uploading a step");
  deliver_parcels(queue_, arrived_.data(), reinterpret_cast<const Parcel*>(arrived_.data() + used_),
                  static_cast<int>(parcels_.size()));
  record(stage.copied, queue_.stream);
  turn_ = (turn_ + 1) % ring_.size();
  used_ = 0;
  parcels_.clear();
}

}  // namespace lorafleet::kernels::cuda
