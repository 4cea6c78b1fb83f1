// Gathers pieces until there is work for every thread, makes them side by side, and copies them in order.
#include "kernels/cuda/device/weight_sender.h"

#include <algorithm>
#include <utility>

#include "base/threads/parallel.h"

namespace lorafleet::kernels::cuda {
namespace {

// Enough to repay starting a thread, and little enough to stay in its cache.
constexpr size_t kBytesPerThread = size_t{1} << 20;

}  // namespace

void WeightSender::add(void* to, size_t bytes, Make make) {
  pieces_.push_back({to, used_, bytes, std::move(make)});
  used_ += bytes;
  if (used_ >= threads_ * kBytesPerThread && std::ssize(pieces_) >= threads_) send_pieces();
}

void WeightSender::finish() {
  send_pieces();
  copier_.finish();
}

void WeightSender::send_pieces() {
  const std::vector<Piece> pieces = std::exchange(pieces_, {});
  buffer_.resize(std::max(buffer_.size(), std::exchange(used_, 0)));
  parallel_for(std::ssize(pieces), threads_,
               [&](int64_t index) { pieces[index].make(&buffer_[pieces[index].offset]); });
  for (const Piece& piece : pieces) copier_.copy(piece.to, &buffer_[piece.offset], piece.bytes);
}

}  // namespace lorafleet::kernels::cuda
