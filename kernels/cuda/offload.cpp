// A copy waits for all work that was issued before it, which includes the last use of its buffer.
#include "kernels/cuda/offload.h"

#include <algorithm>
#include <utility>

namespace lorafleet::kernels::cuda {

void Offload::take(int place, std::span<Matrix* const> matrices, cudaStream_t stream) {
  constexpr size_t kAlignment = 256;  // cuBLASLt's.
  layers_.resize(std::max<size_t>(layers_.size(), place + 1));
  HostLayer& layer = layers_[place] = {};
  for (Matrix* any : matrices) {
    auto* matrix = dynamic_cast<DeviceMatrix*>(any);
    if (matrix == nullptr) continue;
    layer.matrices.emplace_back(matrix, layer.size);
    layer.size += (matrix->storage.size() + kAlignment - 1) / kAlignment * kAlignment;
  }
  layer.bytes = make_pinned(layer.size);
  for (const auto& [matrix, offset] : layer.matrices) {
    check(cudaMemcpyAsync(layer.bytes.get() + offset, matrix->storage.data(), matrix->storage.size(),
                          cudaMemcpyDeviceToHost, stream),
          "offloading weights");
    wait_for(stream);
    matrix->storage = {};
    matrix->offloaded_place = place;
  }
}

void Offload::settle(Copier& copier) {
  for (size_t turn = 0; turn < std::min(buffers_.size(), layers_.size()); ++turn) {
    size_t size = 0;
    for (size_t place = turn; place < layers_.size(); place += buffers_.size())
      size = std::max(size, layers_[place].size);
    if (buffers_[turn].bytes.size() < size) buffers_[turn].bytes = DeviceArray<std::byte>(size);
  }
  for (size_t place = 0; place < layers_.size(); ++place) {
    for (const auto& [matrix, offset] : layers_[place].matrices)
      matrix->move_to(buffers_[place % buffers_.size()].bytes.data() + offset, copier);
  }
  copier.finish();
}

void Offload::fetch(int place, cudaStream_t stream) {
  Buffer& buffer = buffers_[place % buffers_.size()];
  if (place >= std::ssize(layers_) || std::exchange(buffer.place, place) == place) return;
  record(buffer_free_, stream);
  order_after(buffer_free_, copies_.get());
  check(cudaMemcpyAsync(buffer.bytes.data(), layers_[place].bytes.get(), layers_[place].size,
                        cudaMemcpyHostToDevice, copies_.get()),
        "fetching offloaded weights");
  record(buffer.filled, copies_.get());
}

void Offload::begin_pass(cudaStream_t stream) {
  if (in_pass_) return;
  end_step();  // A graph that is recorded now may not count on what a backward pass left in the buffers.
  in_pass_ = true;
  fetch(0, stream);
}

void Offload::need(const Matrix& matrix, cudaStream_t stream) {
  const int place = matrix.offloaded_place;
  if (place < 0 || std::exchange(running_, place) == place) return;
  fetch(place, stream);
  order_after(buffers_[place % buffers_.size()].filled, stream);
  if (in_pass_) fetch(place + 1, stream);
}

void Offload::end_step() {
  in_pass_ = false;
  running_ = -1;
  for (Buffer& buffer : buffers_) buffer.place = -1;
}

}  // namespace lorafleet::kernels::cuda
