// Double-buffered copies from pageable memory.
#include "kernels/cuda/device/copier.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace lorafleet::kernels::cuda {
namespace {

// A step's upload may queue behind one stage, which takes under 50 µs on PCIe 5.
constexpr size_t kCopyStageBytes = size_t{2} << 20;

}  // namespace

Copier::Copier() : stream_(make_stream()) {
  for (Stage& stage : stages_) stage = {make_pinned(kCopyStageBytes), make_event()};
}

void Copier::copy(void* to, const void* from, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    std::byte* target = static_cast<std::byte*>(to) + done;
    if (pending_bytes_ > 0 && target != pending_to_ + pending_bytes_) send_pending();
    if (pending_bytes_ == 0) pending_to_ = target;
    const size_t size = std::min(bytes - done, kCopyStageBytes - used_);
    std::memcpy(stages_[turn_].bytes.get() + used_, static_cast<const std::byte*>(from) + done, size);
    done += size;
    used_ += size;
    pending_bytes_ += size;
    if (used_ < kCopyStageBytes) continue;
    send_pending();
    record(stages_[turn_].copied, stream());
    turn_ = (turn_ + 1) % stages_.size();
    used_ = 0;
    wait_for(stages_[turn_].copied);
  }
}

void Copier::finish() {
  send_pending();
  record(stages_[turn_].copied, stream());
  wait_for(stages_[turn_].copied);
  used_ = 0;
}

void Copier::send_pending() {
  const size_t bytes = std::exchange(pending_bytes_, 0);
  if (bytes == 0) return;
  check(cudaMemcpyAsync(pending_to_, stages_[turn_].bytes.get() + used_ - bytes, bytes,
                        cudaMemcpyHostToDevice, stream()),
        "copying to the GPU");
}

}  // namespace lorafleet::kernels::cuda
