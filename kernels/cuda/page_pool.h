// The pages that KV blocks and adapter tiles share, and the copies that bring adapters into them.
#pragma once

#include <memory>
#include <mutex>
#include <span>

#include "kernels/backend.h"
#include "kernels/cuda/device/copier.h"
#include "kernels/cuda/lora/tiles.h"
#include "kernels/cuda/slots.h"

namespace lorafleet::kernels::cuda {

class PagePool {
 public:
  PagePool(const BackendSetup& setup, int pages);

  const void* data() const { return pages_.data(); }
  std::byte* page_at(int page) const { return pages_.data() + page * setup_.pages.page_bytes(); }
  int page_count() const { return static_cast<int>(pages_.size() / setup_.pages.page_bytes()); }
  KvView kv_of(const model::CachePlace& cache) const;
  StateView state_of(const model::CachePlace& cache) const;
  void copy(const PageCopy& copy, cudaStream_t stream) const;
  void poison(cudaStream_t stream) const { pages_.poison(stream); }

  // For any thread. Neither this nor freeing the result waits for the steps.
  std::unique_ptr<ResidentAdapter> place(const CudaPackedAdapter& packed, std::span<const int> pages);

 private:
  const BackendSetup& setup_;
  DeviceArray<std::byte> pages_;
  Owned<cudaMemPool_t, cudaMemPoolDestroy> tables_;
  std::mutex copier_mutex_;
  Copier copier_;
};

}  // namespace lorafleet::kernels::cuda
